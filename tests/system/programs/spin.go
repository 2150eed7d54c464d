// Spends its time in main.leaf, which has no frame, below a deep stack in a goroutine.
package main

import "time"

//go:noinline
func leaf(n int) (sum int) {
	for i := 0; i < n; i++ {
		sum += i ^ sum
	}
	return sum
}

//go:noinline
func descend(depth int) int {
	if depth > 1 {
		return descend(depth-1) + 1
	}
	for start := time.Now(); time.Since(start) < 300*time.Millisecond; {
		depth += leaf(100000)
	}
	return depth
}

func main() {
	done := make(chan int)
	go func() { done <- descend(60) }()
	<-done
}
