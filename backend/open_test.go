package backend_test

import (
	"fmt"
	"net/url"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	_ "github.com/actorlock/actorlock/memfake"
)

// A configured backend only shows what its driver was given.
type configured struct {
	backend.Backend
	config backend.Config
	url    string
}

func init() {
	driver := backend.Driver{DefaultPort: 7, Params: []string{"dialect"}, New: func(c backend.Config) (backend.Backend, error) {
		return configured{config: c}, nil
	}}
	backend.Register("Test", driver)
	backend.Register("twice", driver)
	backend.Register("twice", driver)
	backend.Register("empty", backend.Driver{})
	backend.Register("raw", backend.Driver{FromURL: func(url string) (backend.Backend, error) {
		if url == "raw://" {
			return nil, errors.New("no host")
		}
		return configured{url: url}, nil
	}})
}

func TestOpenLeavesADriverItsOwnSyntax(t *testing.T) {
	const rest = "://Me@/db?host=/var/run&password=a@b#c"
	if b, err := backend.Open(" RAW" + rest + "\n"); err != nil || b.(configured).url != "raw"+rest {
		t.Errorf("got %+v, %v", b, err)
	}
}

func parse(t *testing.T, text string) backend.Config {
	t.Helper()
	b, err := backend.Open(text)
	if err != nil {
		t.Fatalf("Open(%q): %v", text, err)
	}
	config := b.(configured).config
	if len(config.Params) == 0 {
		config.Params = nil
	}
	return config
}

func TestOpenReadsOrdinarySpellings(t *testing.T) {
	one := []string{"h:7"}
	for _, test := range []struct {
		want backend.Config
		urls []string
	}{
		{backend.Config{Hosts: one}, []string{"test://h", "TEST://H:7/", " test://h/? \n", "test://@h,", "test://h?tls=false"}},
		{backend.Config{Hosts: one, Root: "/"}, []string{"test://h/%2F"}},
		{backend.Config{Hosts: one, Root: "/A b/c"}, []string{"test://h/A%20b/c", "test://h/A b/c/", "test://h//A b/c ?"}},
		{
			backend.Config{Hosts: []string{"a:1", "[::1]:7", "[fe80::1%e0]:2"}, Root: "/locks"},
			[]string{"test://a:1,[::1],[fe80::1%25e0]:2/locks", "test:// a:1, ::1 , [fe80::1%e0]:2 /locks/"},
		},
		{
			backend.Config{Hosts: one, User: "me", Password: "p@:,#+ w"},
			[]string{"test://me:p@:,#+ w@h", "test://m%65:p%40%3A%2C%23%2B%20w@h/"},
		},
		{
			backend.Config{Hosts: one, SessionTimeout: 90 * time.Second, TokenOffset: 5, Params: map[string]string{"dialect": "a+b"}},
			[]string{
				"test://h?session_timeout=90s&token_offset=5&dialect=a+b",
				"test://h/?dialect=a%2Bb& Session_Timeout = 1m30s&&token_offset=5&",
			},
		},
	} {
		for _, text := range test.urls {
			if got := parse(t, text); !reflect.DeepEqual(got, test.want) {
				t.Errorf("Open(%q) gave %+v, want %+v", text, got, test.want)
			}
		}
	}
}

var mistakes = map[string]string{
	"":                              "does not start with a scheme",
	"h:2181":                        "does not start with a scheme",
	"me:secret@h":                   "does not start with a scheme",
	"test:/me:secret@h":             "does not start with a scheme",
	"redis://me:secret@h":           `unknown backend scheme "redis" (imported: empty, etcd, etcd3, mem, raw, test, twice, zk, zookeeper)`,
	"ZKS://me:secret@h":             `import _ "github.com/actorlock/actorlock/zkbackend"`,
	"consul://h":                    "import its backend's package",
	"test://http://h:2379":          "a host has http://",
	"test://me:secret@HTTPS://h/a":  "tls=true for https",
	"test://a, http://b":            "a host has http://",
	"raw://":                        "raw:// URL: no host",
	"twice://h":                     "more than once",
	"empty://":                      "no New function",
	"test:///locks":                 "no host",
	"test://me:secret/locks":        "the port",
	"test://me:secret@h:x":          "the port",
	"test://:secret@h":              "no user",
	"test://me:1/secret@h":          "%2F",
	"test://me:1?secret@h":          "%3F",
	"test://me:%secret@h":           "the password has a %",
	"test://h/a%":                   "the path has a %",
	"test://h/a#b":                  "%23",
	"test://h?password=secret":      `unknown parameter "password" (known: session_timeout,`,
	"test://h?password:secret":      `unknown parameter "password"`,
	"test://h?dialect=a&DIALECT=a":  "dialect is given twice",
	"test://h?dialect":              "dialect has no value",
	"test://h?dialect=%":            "dialect has a %",
	"test://h?session_timeout=10":   "session_timeout must be",
	"test://h?session_timeout=0s":   "session_timeout must be",
	"test://h?token_offset=-1":      "token_offset must be",
	"test://h?tls=secret":           "true or false",
	"test://h?tls=false&tls_ca=a":   "tls is false",
	"test://h?tls_cert=a":           "together",
	"test://h?tls_ca=open_test.go":  "holds no PEM",
	"test://h?tls_cert=a&tls_key=a": "tls_cert and tls_key: open a",
	"mem://name":                    "takes no host",
	"mem://?tls=true":               "takes no tls",
	"mem://?dialect=a":              `unknown parameter "dialect"`,
	"mem://?session_timeout=1ns":    "1ns",
}

func TestOpenNamesTheMistakeAndNotThePassword(t *testing.T) {
	for text, want := range mistakes {
		b, err := backend.Open(text)
		if b != nil || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("Open(%q) returned %v, want an error with %q", text, err, want)
		}
	}
}

func TestOpenLoadsTLSFiles(t *testing.T) {
	if got := parse(t, "test://h?tls=true").TLS; got == nil || got.RootCAs != nil || got.InsecureSkipVerify {
		t.Errorf("tls=true gave %+v, want the system's roots", got)
	}
	if _, err := backend.Open("test://h?tls_ca=missing.pem"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
}

// FuzzOpen puts any text around a password.
func FuzzOpen(f *testing.F) {
	for text := range mistakes {
		f.Add("", "", text)
		f.Add(text, text, "h")
	}
	f.Fuzz(func(t *testing.T, before, after, rest string) {
		const secret = "hunter2"
		if text := strings.ToLower(before + after + rest); strings.Contains(text, "tls_") || strings.Contains(text, "hunter") {
			t.Skip("it would read a file, or repeat the password outside its place")
		}
		password := before + secret + after
		if _, err := backend.Open("test://me:" + password + "@" + rest); strings.Contains(fmt.Sprint(err), secret) {
			t.Fatalf("the error repeats the password: %v", err)
		}
		if got := parse(t, "test://"+url.UserPassword("me", password).String()+"@h").Password; got != password {
			t.Fatalf("the password %q was read as %q", password, got)
		}
		if b, err := backend.Open(rest); (b == nil) == (err == nil) {
			t.Fatalf("Open(%q) = %v, %v", rest, b, err)
		}
	})
}

func ExampleOpen() {
	// The program imports the backends that it offers: _ "github.com/actorlock/actorlock/memfake"
	_, err := backend.Open("mem://?session_timeout=5s")
	fmt.Println(err)
	_, err = backend.Open("mem://?session_timeout=5")
	fmt.Println(err)
	// Output:
	// <nil>
	// mem:// URL: parameter session_timeout must be a positive duration with a unit, such as 10s
}
