package main

import (
	"cmp"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/pkg/errors"
	"github.com/spf13/pflag"

	"github.com/actorlock/actorlock/lock"
)

// unset is the wait of a command line that gives none.
const unset time.Duration = -1

// commandLine is what the user asked for.
type commandLine struct {
	action func(*commandLine) error
	url    string
	name   string // a prefix, for ls
	wait   time.Duration

	// run
	command                        []string
	script, data                   string
	minHold, maxHold               time.Duration
	permits, busyStatus            int
	noWait, shared, quiet, verbose bool

	// ls
	json bool

	// break
	yes, force bool
	chosen     lock.Ticket // a holder must match its Host, PID and Key, where they are set
}

var (
	backendURL   = regexp.MustCompile(`(?i)^\s*(zk|zookeeper|etcd3?|postgres(ql)?)://`)
	errURLAsName = errors.New("the backend's URL goes after --url, and not in place of a lock's name")
)

// readRun takes what follows run's first flags: a name, more flags, and a command.
func (l *commandLine) readRun(flags *pflag.FlagSet, args []string) error {
	// In "run -- make all" the name is missing, whereas "run -- -odd -- make" has one that looks like a flag.
	if len(args) > 0 && (flags.ArgsLenAtDash() != 0 || len(args) > 1 && args[1] == "--") {
		if err := flags.Parse(args[1:]); err != nil {
			return err
		}
		l.name, l.command = args[0], flags.Args()
	}
	if help, _ := flags.GetBool("help"); help {
		return pflag.ErrHelp
	}
	if err := cmp.Or(checkRunName(l.name), l.checkRunFlags()); err != nil {
		return err
	}
	if l.script != "" {
		l.command = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", l.script}
	}
	// With --min-hold, a host that waited its turn would run the job again.
	if l.noWait || l.minHold > 0 && l.wait == unset {
		l.wait = 0
	}
	l.action = run
	return nil
}

// checkRunName refuses a name that looks like another, as the two would not exclude each other.
func checkRunName(name string) error {
	invisible := func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
	switch {
	case name == "":
		return errors.New("run needs the name of a lock")
	case backendURL.MatchString(name):
		return errURLAsName
	case strings.Contains(name, "\r"):
		return errors.Errorf("the name %q has a carriage return: does it come from a file with Windows line ends?", name)
	case strings.ContainsFunc(name, unicode.IsControl):
		return errors.Errorf("the name %q has a control character", name)
	case strings.TrimFunc(name, invisible) != name:
		return errors.Errorf("the name %q starts or ends with white space or an invisible character", name)
	case strings.IndexAny(name, "–—") == 0:
		return errors.Errorf("the name %q starts with a typographic dash: type a flag with - or --", name)
	case strings.HasPrefix(name, "/"):
		return errors.Errorf("the name %q starts with a slash: a lock has a name, such as backup, and is not a file", name)
	case strings.HasSuffix(name, "/"):
		return errors.Errorf("the name %q ends with a slash, which would make it another lock than %q", name, strings.TrimRight(name, "/"))
	}
	return nil
}

func (l *commandLine) checkRunFlags() error {
	switch {
	case l.script == "" && len(l.command) == 0:
		return errors.New("run needs a command: actorlock run NAME -- COMMAND")
	case l.script != "" && len(l.command) > 0:
		return errors.Errorf("-c takes the whole command in quotes, but %q follows it", l.command[0])
	case l.noWait && l.wait > 0:
		return errors.New("give --wait or --no-wait, not both")
	case l.shared && l.permits > 1:
		return errors.New("give --shared or --permits, not both")
	case l.quiet && l.verbose:
		return errors.New("give --quiet or --verbose, not both")
	case l.maxHold > 0 && l.minHold > l.maxHold:
		return errors.New("--min-hold is longer than --max-hold")
	}
	return nil
}

// readOneName takes the argument of ls or break. Any name will do, since a program may have made the lock.
func (l *commandLine) readOneName(args []string) error {
	if len(args) > 0 {
		l.name = args[0]
	}
	switch {
	case backendURL.MatchString(l.name):
		return errURLAsName
	case len(args) > 1:
		return errors.Errorf("it takes one name, but %q follows it", args[1])
	case l.wait == 0:
		return errors.New("it needs some time to reach the backend: --wait cannot be 0")
	}
	return nil
}

func (l *commandLine) waitOr(usual time.Duration) time.Duration {
	if l.wait == unset {
		return usual
	}
	return l.wait
}

func timeInto(d *time.Duration) func(string) error {
	return func(text string) (err error) {
		text = strings.ToLower(strings.Join(strings.Fields(text), ""))
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		}
		if *d, err = time.ParseDuration(text); err != nil || *d < 0 {
			return errors.New("write a time as 30s, 5m, 1h30m or a number of seconds")
		}
		return nil
	}
}

func numberInto(n *int, least, most int) func(string) error {
	return func(text string) (err error) {
		if *n, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || *n < least || *n > most {
			return errors.Errorf("write a number from %d to %d", least, most)
		}
		return nil
	}
}

// wordInto refuses an empty text, or else a shell variable that is not set would choose every holder.
func wordInto(word *string) func(string) error {
	return func(text string) error {
		if *word = strings.TrimSpace(text); *word == "" {
			return errors.New("it is empty")
		}
		return nil
	}
}
