package main

import (
	"io"
	"os"
	"runtime/debug"
	"strconv"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/actorlock/actorlock/backend"
)

// parse reads a command line. If that asks for help, the version or a completion, it prints it and sets no action.
func parse(args []string, out io.Writer) (*commandLine, error) {
	line := &commandLine{permits: 1, busyStatus: exitBusy, wait: unset}
	root := &cobra.Command{
		Use: "actorlock",
		Long: `actorlock runs a command under a lock that all your machines share, as flock does on one.

A TIME is 30s, 5m, 1h30m or a number of seconds.`,
		Example: `  export ACTORLOCK_URL=zk://zk1:2181,zk2:2181/locks
  actorlock run --wait 5m backup -- ./backup.sh`,
		Version:       version(),
		Args:          cobra.ArbitraryArgs,
		RunE:          expectOneOf("run, ls or break"),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetArgs(append([]string{}, args...)) // With nil, cobra would read os.Args.
	root.SetOut(out)
	root.Flags().SetInterspersed(false)
	root.Flags().BoolP("version", "V", false, "print the version")

	flags := root.PersistentFlags()
	flags.StringVar(&line.url, "url", "", "the backend's `URL`: zk://host/locks, etcd://host/locks or postgres://host/db (default $ACTORLOCK_URL)")
	// Set afterwards, so that help shows no password. An empty --url still overrides it: it may name another backend.
	line.url = os.Getenv("ACTORLOCK_URL")
	flags.FuncP("wait", "w", "give up after this `TIME` (also --timeout)", timeInto(&line.wait))

	root.AddCommand(line.runVerb(), line.lsVerb(), line.breakVerb())
	root.SetGlobalNormalizationFunc(flockSpellings)
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Args, completion.RunE = cobra.ArbitraryArgs, expectOneOf("bash, zsh, fish or powershell")

	verb, err := root.ExecuteC()
	if verb == root && errors.As(err, new(*pflag.NotExistError)) {
		err = errors.Errorf("%v: most flags go after run, ls or break", err)
	}
	if err != nil {
		return nil, usageError("%v (see %s --help)", err, verb.CommandPath())
	}
	return line, nil
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// expectOneOf makes a missing or unknown word an error. Cobra would print help and report success.
func expectOneOf(words string) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.Errorf("say %s", words)
		}
		return errors.Errorf("%q is not %s", args[0], words)
	}
}

func flockSpellings(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "nb", "nonblock", "nonblocking":
		return "no-wait"
	case "timeout":
		return "wait"
	}
	return pflag.NormalizedName(name)
}

func (l *commandLine) runVerb() *cobra.Command {
	verb := &cobra.Command{
		Use:   "run [flags] NAME [--] COMMAND...",
		Short: "Run a command under a lock",
		Long: `Run a command under a lock, and stop it if the lock is lost. By default it waits for the lock for ever.
The command finds its fencing token in ACTORLOCK_TOKEN. A TIME is 30s, 5m, 1h30m or a number of seconds.

The exit status is the command's, or:
  64 bad usage   69 backend unavailable   70 other failure   75 lock busy   76 lock lost
  124 ended by --max-hold   126 command cannot run   127 command not found   128+N ended by signal N`,
		Example: `  actorlock run --wait 5m backup -- ./backup.sh
  actorlock run --min-hold 30s --max-hold 1h -E 0 --quiet report -c 'report.sh | gzip >report.gz'`,
		RunE: func(verb *cobra.Command, args []string) error { return l.readRun(verb.Flags(), args) },
	}
	flags := verb.Flags()
	flags.SortFlags = false
	flags.SetInterspersed(false) // The command's flags are its own.
	flags.BoolVarP(&l.noWait, "no-wait", "n", false, "give up if the lock is busy (also --nonblock)")
	flags.FuncP("conflict-exit-code", "E", "exit with `N` if the lock is busy (default 75)", numberInto(&l.busyStatus, 0, 255))
	flags.BoolVarP(&l.quiet, "quiet", "q", false, "say nothing about a busy lock or a wait")
	flags.BoolVar(&l.verbose, "verbose", false, "say whom it waits for, and how long it waited")
	flags.Func("min-hold", "keep the lock for at least this `TIME`; implies --no-wait unless --wait is given", timeInto(&l.minHold))
	flags.Func("max-hold", "stop the command after this `TIME`", timeInto(&l.maxHold))
	flags.StringVarP(&l.script, "command", "c", "", "run this `TEXT` with $SHELL, in place of a COMMAND")
	flags.StringVar(&l.data, "data", "", "store this `TEXT` for ls to show")
	flags.BoolVarP(&l.shared, "shared", "s", false, "hold the lock together with other readers")
	flags.Func("permits", "let up to `N` commands hold the lock at once", numberInto(&l.permits, 1, backend.MaxPermits))

	// As with flock, the last of -s, -x and -e counts.
	exclusive := func(text string) error {
		on, err := strconv.ParseBool(text)
		l.shared = !on
		return err
	}
	flags.BoolFuncP("exclusive", "x", "hold the lock alone (the default)", exclusive)
	flags.BoolFuncP("e", "e", "", exclusive)
	flags.BoolP("close", "o", false, "") // The command never inherits the lock, so there is nothing to close.
	flags.BoolFuncP("no-fork", "F", "", func(string) error { return errors.New("actorlock must stay, to keep the lock: leave it out") })
	flags.BoolFuncP("unlock", "u", "", func(string) error { return errors.New("a lock ends with its command, or by actorlock break") })
	for _, name := range []string{"e", "close", "no-fork", "unlock"} {
		flags.Lookup(name).Hidden = true
	}
	return verb
}

func (l *commandLine) lsVerb() *cobra.Command {
	verb := &cobra.Command{
		Use:               "ls [flags] [PREFIX]",
		Short:             "Show who holds each lock, and who waits",
		Long:              "Show who holds each lock whose name starts with PREFIX, and who waits.\nIt waits 10s for each answer from the backend, or as --wait says.",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(_ *cobra.Command, args []string) error {
			l.action = list
			return l.readOneName(args)
		},
	}
	verb.Flags().BoolVar(&l.json, "json", false, "print JSON")
	return verb
}

func (l *commandLine) breakVerb() *cobra.Command {
	verb := &cobra.Command{
		Use:   "break [flags] NAME",
		Short: "Take a lock away from its holders",
		Long: `Show a lock's holders, ask, and tell them to let go. Each has a second to stop its work before the lock passes on.
It waits 10s for the backend and a minute for the holders, or as --wait says.

The exit status is 1 if nobody was evicted, or if a holder stays.`,
		Example: `  actorlock break backup
  actorlock break --yes --host web3 --pid 4711 uploads`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(_ *cobra.Command, args []string) error {
			if l.action = breakLock; len(args) == 0 || args[0] == "" {
				return errors.New("break needs the name of a lock")
			}
			return l.readOneName(args)
		},
	}
	flags := verb.Flags()
	flags.SortFlags = false
	flags.BoolVarP(&l.yes, "yes", "y", false, "do not ask")
	flags.BoolVarP(&l.force, "force", "f", false, "pass the lock on at once, while a holder may still be working")
	flags.Func("host", "evict only the holders on this `HOST`", wordInto(&l.chosen.Host))
	flags.Func("pid", "evict only the holders with this `PID`", numberInto(&l.chosen.PID, 1, 1<<31-1))
	flags.Func("ticket", "evict only the holder with this `TICKET`, as ls --json shows it", wordInto(&l.chosen.Key))
	return verb
}
