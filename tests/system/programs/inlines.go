// Spends its time in an inlined function, and then makes calls with known arguments and results.
package main

import (
	"fmt"
	"math/big"
)

var total int

func add(turns int) {
	for i := 0; i < turns; i++ { total += i } // in add
}

//go:noinline
func spin() {
	add(100_000_000) // in spin
}

//go:noinline
func scale(n, by int) int {
	return n * by
}

func main() {
	spin()
	for n := 1; n <= 3; n++ {
		fmt.Println(big.NewInt(int64(scale(n, 7))))
	}
}
