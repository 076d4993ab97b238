package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/actorlock/actorlock/lock"
)

func TestParse(t *testing.T) {
	t.Setenv("ACTORLOCK_URL", "env")
	t.Setenv("SHELL", "")
	for typed, want := range map[string]string{
		"run job -- make -n all":         "env job [make -n all] -",
		"run job make -n -- all":         "env job [make -n -- all] -",
		"run job make --help":            "env job [make --help] -",
		"run ls help":                    "env ls [help] -",
		"run --wait 5 job -- make":       "env job [make] 5s",
		"run job -w 0.5 --url=u -- make": "u job [make] 500ms",
		"--url u -w 1M30S run job make":  "u job [make] 1m30s",
		"run -- -odd -- make":            "env -odd [make] -",
		"ls":                             "env  [] -",
		"ls jobs/ --json":                "env jobs/ [] -",
		"break -y -- -odd":               "env -odd [] -",

		"run -x job make":                          "env job [make] -",
		"run -sn job make":                         "env job [make] 0s shared",
		"run -s -x job make":                       "env job [make] -",
		"run -en -s job make":                      "env job [make] 0s shared",
		"run --shared --exclusive --nb job make":   "env job [make] 0s",
		"run -w5 -o job make":                      "env job [make] 5s",
		"run --timeout .007 --close job make":      "env job [make] 7ms",
		"run --timeout=2 job make":                 "env job [make] 2s",
		"run --nonblock -E 0 job -c make":          "env job [/bin/sh -c make] 0s busy=0",
		"run -nE1 -w 0 --command=make job":         "env job [/bin/sh -c make] 0s busy=1",
		"run --conflict-exit-code 255 job -- make": "env job [make] - busy=255",
		"run --min-hold 1m job make":               "env job [make] 0s",
		"run --min-hold 1m -w 5 job make":          "env job [make] 5s",
	} {
		line, err := parse(strings.Fields(typed), io.Discard)
		if err != nil {
			t.Errorf("%q: %v", typed, err)
			continue
		}
		got := fmt.Sprint(line.url, " ", line.name, " ", line.command, " ", strings.Replace(line.wait.String(), unset.String(), "-", 1))
		if line.shared {
			got += " shared"
		}
		if line.busyStatus != exitBusy {
			got += fmt.Sprint(" busy=", line.busyStatus)
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", typed, got, want)
		}
	}
}

func refused(t *testing.T, want string, args ...string) {
	t.Helper()
	if _, err := parse(args, io.Discard); err == nil || !strings.Contains(err.Error(), want) || statusOf(err) != exitUsage {
		t.Errorf("%q: got %v, want bad usage with %q", args, err, want)
	}
}

func TestParseRefuses(t *testing.T) {
	for typed, want := range map[string]string{
		"":                                     "say run, ls or break",
		"list":                                 "is not run, ls or break",
		"backup -c make":                       "is not run, ls or break",
		"completion tcsh":                      "is not bash, zsh",
		"run -- make all":                      "needs the name",
		"run -- make -s all":                   "needs the name",
		"run job":                              "needs a command",
		"run job -c make all":                  "in quotes",
		"run job --wait 5min -- make":          "write a time as 30s",
		"run job --wait -1 -- make":            "write a time as 30s",
		"run job --max-hold inf -- make":       "write a time as 30s",
		"run job -n -w 1 -- make":              "not both",
		"run job -s --permits 2 -- make":       "not both",
		"run job --permits 0 -- make":          "from 1 to 1000",
		"run job -E 256 -- make":               "from 0 to 255",
		"run job --min-hold 2 --max-hold 1 ls": "longer than",
		"run job --json -- make":               "unknown flag: --json",
		"run -shared job make":                 "unknown shorthand",
		"run –n job make":                      "typographic dash",
		"-n job make":                          "after run, ls or break",
		"run -F job make":                      "must stay",
		"run -u job":                           "ends with its command",
		"ls a b":                               "takes one name",
		"ls -w 0":                              "cannot be 0",
		"break":                                "needs the name",
		"break job --host=":                    "is empty",
		"break job --pid 0":                    "from 1",
		"ls ZK://user:secret@host/locks":       "goes after --url",
		"run etcd://host/locks job -- make":    "goes after --url",
		"break postgresql://host/db":           "goes after --url",
	} {
		refused(t, want, strings.Fields(typed)...)
	}
}

func TestOnlyRunRefusesANameThatLooksLikeAnother(t *testing.T) {
	for name, want := range map[string]string{
		"backup\r": "Windows line ends", "backup\n": "control", "back\tup": "control", "backup\u0085": "control",
		"backup ": "white space", " backup": "white space", "backup\u00a0": "white space", "\ufeffbackup": "invisible",
		"backup/": "ends with a slash",
	} {
		refused(t, want, "run", name, "true")
		for _, verb := range []string{"ls", "break"} {
			if line, err := parse([]string{verb, name}, io.Discard); err != nil || line.name != name {
				t.Errorf("%s %q: got %+v, %v", verb, name, line, err)
			}
		}
	}
	for _, name := range []string{"nightly backup", "jobs/żółw", "a\u200cb", "https://example.com/a"} {
		if _, err := parse([]string{"run", name, "true"}, io.Discard); err != nil {
			t.Errorf("run %q: %v", name, err)
		}
	}
}

func TestHelpVersionAndCompletion(t *testing.T) {
	t.Setenv("ACTORLOCK_URL", "zk://user:hunter2@host")
	for typed, want := range map[string]string{
		"--help": "completion", "help": "break", "run -h": "--min-hold TIME", "run job --help": "--max-hold", "help ls": "--json", "break --help": "--force",
		"--version": "actorlock version ", "-V": "actorlock version ",
		"completion bash": "complete -o default", "completion zsh": "#compdef actorlock", "completion fish": "complete -c actorlock",
		"__complete run --min": "--min-hold",
	} {
		var out strings.Builder
		line, err := parse(strings.Fields(typed), &out)
		if err != nil || line.action != nil || !strings.Contains(out.String(), want) || strings.Contains(out.String(), "hunter2") {
			t.Errorf("%q: got %v, and want no action, no password and %q in:\n%s", typed, err, want, &out)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("run -w 5 job -- make all")
	f.Add("--url u break -- --")
	f.Fuzz(func(t *testing.T, typed string) {
		args := strings.Fields(typed)
		line, err := parse(args, io.Discard)
		if err == nil && line.script == "" && !strings.HasSuffix(strings.Join(args, " "), strings.Join(line.command, " ")) {
			t.Errorf("%q gave %+v", args, line)
		}
	})
}

func FuzzOutput(f *testing.F) {
	for _, text := range []string{"plain", "-", "a b", "żółw 🐢", "\x1b]0;title\a", "\u009b31m", "\x9b\xff", "a\u202eb\u2066", "a\nb\tc\r", "\x7f\u200b\U000e0041\u2028"} {
		f.Add(text, int64(0))
	}
	f.Add("far future", int64(1)<<60)
	f.Fuzz(func(t *testing.T, text string, since int64) {
		tickets := []lock.Ticket{{Lock: text, Key: text, Host: text, PID: 1, Data: []byte(text), Since: time.UnixMilli(since)}}
		var table, array bytes.Buffer
		if err := printTable(&table, tickets); err != nil || strings.Count(table.String(), "\n") != 2 {
			t.Errorf("want a heading and one row, got %q (%v)", &table, err)
		}
		var rows []jsonTicket
		if err := printJSON(&array, tickets); err != nil || json.Unmarshal(array.Bytes(), &rows) != nil {
			t.Fatalf("not JSON: %q (%v)", &array, err)
		}
		if r := rows[0]; (r.Lock != text || r.Data != text) && (string(r.RawLock) != text || string(r.RawData) != text) {
			t.Errorf("%q came back as %+v", text, r)
		}
		all := table.String() + array.String() + owner(tickets[0]) + escape(text)
		if !utf8.ValidString(all) || strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
			t.Errorf("%q is not safe for a terminal", all)
		}
	})
}
