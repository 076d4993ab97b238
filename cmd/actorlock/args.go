package main

import (
	"cmp"
	"flag"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// commandLine is what the user asked for.
type commandLine struct {
	action  func(*commandLine) error
	url     string
	name    string // a prefix, for ls
	command []string
	wait    *time.Duration

	noWait, shared, json, yes bool
	permits                   int
	data                      string
}

var backendURL = regexp.MustCompile(`(?i)^\s*(zk|etcd)://`)

func parse(args []string) (*commandLine, error) {
	line := &commandLine{permits: 1}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	// An empty --url must not fall back on the environment, which may name another backend.
	flags.StringVar(&line.url, "url", os.Getenv("ACTORLOCK_URL"), "")
	flags.Func("wait", "", line.setWait)
	flags.Func("w", "", line.setWait)
	if err := parseFlags(flags, args); err != nil {
		return nil, err
	}
	verb := flags.Arg(0)
	if err := line.choose(verb, flags); err != nil {
		return nil, err
	}

	args = flags.Args()[1:]
	if err := parseFlags(flags, args); err != nil {
		return nil, err
	}
	// In "run -- make all" the name is missing, whereas "run -- -odd -- make" has one that looks like a flag.
	afterDashes := slices.Contains(args[:len(args)-flags.NArg()], "--")
	if flags.NArg() > 0 && (verb != "run" || !afterDashes || flags.Arg(1) == "--") {
		line.name = flags.Arg(0)
		if err := parseFlags(flags, flags.Args()[1:]); err != nil {
			return nil, err
		}
	}
	line.command = flags.Args()
	return line, line.check(verb)
}

func parseFlags(flags *flag.FlagSet, args []string) error {
	err := flags.Parse(args)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return err
	}
	return usageError("%v (see actorlock --help)", err)
}

// choose sets the action, and adds the flags that only it has.
func (l *commandLine) choose(verb string, flags *flag.FlagSet) error {
	toggle := func(value *bool, names ...string) {
		for _, name := range names {
			flags.BoolVar(value, name, false, "")
		}
	}
	switch verb {
	case "run":
		l.action = run
		toggle(&l.noWait, "no-wait", "n")
		toggle(&l.shared, "shared", "s")
		flags.Func("permits", "", l.setPermits)
		flags.StringVar(&l.data, "data", "", "")
	case "ls":
		l.action = list
		toggle(&l.json, "json")
	case "break":
		l.action = breakLock
		toggle(&l.yes, "yes", "y")
	case "help":
		return flag.ErrHelp
	case "":
		return usageError("say run, ls or break (see actorlock --help)")
	default:
		return usageError("%q is not run, ls or break (see actorlock --help)", verb)
	}
	return nil
}

func (l *commandLine) check(verb string) error {
	switch {
	case backendURL.MatchString(l.name):
		return usageError("the backend's URL goes after --url, and not in place of a lock's name")
	case verb != "ls" && l.name == "":
		return usageError("%s needs the name of a lock (see actorlock --help)", verb)
	case verb == "run" && len(l.command) == 0:
		return usageError("run needs a command: actorlock run NAME -- COMMAND")
	case verb != "run" && len(l.command) > 0:
		return usageError("%s takes one name, but %q follows it", verb, l.command[0])
	case verb != "run" && l.patience() == 0:
		return usageError("%s needs some time to reach the backend: --wait cannot be 0", verb)
	case l.noWait && l.wait != nil:
		return usageError("give --wait or --no-wait, not both")
	case l.shared && l.permits > 1:
		return usageError("give --shared or --permits, not both")
	}
	return nil
}

func (l *commandLine) setWait(text string) error {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	wait, err := time.ParseDuration(text)
	if err != nil || wait < 0 {
		return errors.New("write a time as 30s, 5m, 1h30m or a number of seconds")
	}
	l.wait = &wait
	return nil
}

func (l *commandLine) setPermits(text string) (err error) {
	if l.permits, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || l.permits < 1 || l.permits > backend.MaxPermits {
		return errors.Errorf("write a number from 1 to %d", backend.MaxPermits)
	}
	return nil
}

// patience is how long ls and break wait for each answer.
func (l *commandLine) patience() time.Duration {
	wait := backendPatience
	return *cmp.Or(l.wait, &wait)
}
