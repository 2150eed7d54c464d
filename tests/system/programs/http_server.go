// Serves a bounded load of its own on loopback. It prints each reply, and the id of the goroutine that made it.
// The handler grows its stack, changes threads, and for some requests panics.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

const clients, requests = 8, 400

var goroutines [requests]string

//go:noinline
func dig(depth int) int {
	var pad [256]byte
	pad[depth%256] = 1
	if depth == 0 {
		return 0
	}
	return dig(depth-1) + int(pad[depth%256])
}

// Its frame is larger than a new goroutine's stack, so its first check always fails and it starts over.
//
//go:noinline
func handle(w http.ResponseWriter, r *http.Request) {
	var pad [64 << 10]byte
	number, _ := strconv.Atoi(r.URL.Path[1:])
	goroutines[number] = strings.Fields(string(pad[:runtime.Stack(pad[:32], false)]))[1]
	if number%10 == 3 {
		panic("never returns")
	}
	defer func() {
		if recover() != nil {
			fmt.Fprint(w, "recovered")
		}
	}()
	time.Sleep(time.Millisecond)
	if number%10 == 7 {
		panic("returns all the same")
	}
	fmt.Fprint(w, dig(number))
}

// Each collection asks the running goroutines to yield, which they notice in the stack check of `tick`.
func preempt(calls int) {
	done := make(chan bool)
	go func() {
		for i := 0; i < calls; i++ {
			tick(i)
		}
		close(done)
	}()
	for {
		select {
		case <-done:
			return
		default:
			runtime.GC()
		}
	}
}

//go:noinline
func tick(number int) int {
	return dig(0) + number
}

//go:noinline
func drain(left *int) {
again:
	*left--
	if *left > 0 {
		goto again
	}
}

func main() {
	if len(os.Args) > 1 {
		calls, _ := strconv.Atoi(os.Args[1])
		preempt(calls)
		drain(&calls)
		return
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go (&http.Server{Handler: http.HandlerFunc(handle), ErrorLog: log.New(io.Discard, "", 0)}).Serve(listener)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	var replies [requests]string
	var group sync.WaitGroup
	for first := 0; first < clients; first++ {
		group.Add(1)
		go func(first int) {
			defer group.Done()
			for number := first; number < requests; number += clients {
				replies[number] = "failed"
				if reply, err := client.Get(fmt.Sprintf("http://%s/%d", listener.Addr(), number)); err == nil {
					body, _ := io.ReadAll(reply.Body)
					replies[number] = string(body)
				}
			}
		}(first)
	}
	group.Wait()
	for number, reply := range replies {
		fmt.Println(reply, goroutines[number])
	}
}
