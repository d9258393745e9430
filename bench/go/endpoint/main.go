// An HTTP endpoint that counts the events which it is sent, and says how long the given number of them took.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

func main() {
	records := flag.Int64("records", 0, "how many to time")
	work := flag.Duration("work", 0, "how long each request takes")
	flag.Parse()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening", listener.Addr())

	var done atomic.Int64
	began := sync.OnceValue(time.Now)
	buffers := sync.Pool{New: func() any { return new(bytes.Buffer) }}
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		began()
		events := int64(1)
		if request.Header.Get("Content-Type") == "application/cloudevents-batch+json" {
			body := buffers.Get().(*bytes.Buffer)
			body.Reset()
			_, _ = body.ReadFrom(request.Body)
			events = int64(bytes.Count(body.Bytes(), []byte(`{"specversion"`)))
			buffers.Put(body)
		} else {
			_, _ = io.Copy(io.Discard, request.Body)
		}
		time.Sleep(*work)
		response.WriteHeader(http.StatusNoContent)
		if total := done.Add(events); total >= *records && total-events < *records {
			fmt.Println("seconds", time.Since(began()).Seconds())
		}
	})))
}
