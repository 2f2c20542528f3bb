// health-client SOCKET METHOD PAUSE follows a health stream with the library and the patience of Intel's clients.
//
// It prints a line for each thing that happens: "open", "message HEX", "end" for status OK, and at last
// "broken ERROR" or "no-server". Those clients pause for 10s between tries.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const tries = 30

// rawCodec leaves the messages as bytes.
type rawCodec struct{}

func (rawCodec) Name() string                { return "proto" }
func (rawCodec) Marshal(any) ([]byte, error) { return nil, nil }
func (rawCodec) Unmarshal(data []byte, into any) error {
	*into.(*string) = fmt.Sprintf("%x", data)
	return nil
}

func open(connection *grpc.ClientConn, method string, pause time.Duration) grpc.ClientStream {
	description := &grpc.StreamDesc{ServerStreams: true}
	for try := 0; try < tries; try++ {
		stream, err := connection.NewStream(context.Background(), description, method, grpc.ForceCodec(rawCodec{}))
		if err == nil && stream.SendMsg(new(string)) == nil && stream.CloseSend() == nil {
			return stream
		}
		time.Sleep(pause)
	}
	return nil
}

func main() {
	pause, err := time.ParseDuration(os.Args[3])
	if err != nil {
		panic(err)
	}
	connection, err := grpc.NewClient("unix://"+os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		panic(err)
	}
	for {
		stream := open(connection, os.Args[2], pause)
		if stream == nil {
			fmt.Println("no-server")
			return
		}
		fmt.Println("open")
		var message string
		for err = stream.RecvMsg(&message); err == nil; err = stream.RecvMsg(&message) {
			fmt.Println("message", message)
		}
		if !errors.Is(err, io.EOF) {
			fmt.Println("broken", err)
			return
		}
		fmt.Println("end")
	}
}
