// Package payload writes and reads what a ticket stores: one line of JSON, a newline, and the request's data as it is.
//
//	{"actorlock":1,"host":"web-3","pid":4711,"marks":true,"since":1798911000000}
//
// This is a stored format. A later version may only add fields.
package payload

import (
	"bytes"
	"encoding/json"
	"os"
	"strconv"
	"sync"
	"time"
)

// Header is a payload's first line.
type Header struct {
	Version int    `json:"actorlock"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	// Marks says that the ticket's owner gives it up when it is marked.
	Marks bool `json:"marks"`
	// Since is in Unix milliseconds.
	Since int64 `json:"since"`
	// Address is where an actor that holds the lock can be reached.
	Address string `json:"address,omitempty"`
}

// headerStart is this process's header, up to the value of "since".
var headerStart = sync.OnceValue(func() []byte {
	host, _ := os.Hostname() // a lock works without it
	header, _ := json.Marshal(Header{Version: 1, Host: host, PID: os.Getpid(), Marks: true})
	return bytes.TrimSuffix(header, []byte("0}"))
})

// Tail returns the part of a payload that depends on the request. Requests with equal tails can share a ticket.
func Tail(address, data string) string {
	if address == "" {
		return "}\n" + data
	}
	quoted, _ := json.Marshal(address) // a string always can be
	return `,"address":` + string(quoted) + "}\n" + data
}

// New returns the payload of a ticket that is made now.
func New(tail string) []byte {
	start := headerStart()
	payload := append(make([]byte, 0, len(start)+len("1798911000000")+len(tail)), start...)
	return append(strconv.AppendInt(payload, time.Now().UnixMilli(), 10), tail...)
}

// Parse splits a payload. That of another library has no header, and is all data.
func Parse(payload []byte) (Header, []byte) {
	var header Header
	line, data, found := bytes.Cut(payload, []byte("\n"))
	if !found || json.Unmarshal(line, &header) != nil || header.Version < 1 {
		return Header{}, payload
	}
	return header, data
}
