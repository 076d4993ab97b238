package payload

import (
	"bytes"
	"os"
	"testing"
)

func TestPayloadVersion1(t *testing.T) {
	header, data := Parse([]byte(`{"actorlock":1,"host":"web-3","pid":4711,"since":1798911000000,"later":true}` + "\nab\nc"))
	if want := (Header{Version: 1, Host: "web-3", PID: 4711, Since: 1798911000000}); header != want || string(data) != "ab\nc" {
		t.Errorf("got %+v and %q", header, data)
	}
}

func FuzzPayload(f *testing.F) {
	for _, seed := range []string{"", "10.0.0.1", "{}\nx", "null\n", `{"actorlock":1}` + "\n", `{"actorlock":"1"}` + "\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if header, data := Parse(New(Tail(string(text), string(text)))); header.PID != os.Getpid() || !header.Marks || !bytes.Equal(data, text) {
			t.Errorf("data %q came back as %q, with header %+v", text, data, header)
		}
		if header, data := Parse(text); header.Version == 0 && !bytes.Equal(data, text) {
			t.Errorf("another library's payload %q came back as %q", text, data)
		}
	})
}
