// An application on the CloudEvents SDK.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"

	cloudevents "github.com/cloudevents/sdk-go/v2"
	"github.com/cloudevents/sdk-go/v2/protocol/http"
)

func handle(event cloudevents.Event) error {
	line, err := event.MarshalJSON()
	fmt.Println(string(line))
	return err
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err != nil {
		log.Fatal(err)
	}
	client, err := cloudevents.NewClientHTTP(http.WithListener(listener))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(client.StartReceiver(context.Background(), handle))
}
