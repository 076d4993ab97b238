// Counter has several processes increment one file under one lock. One is killed while it holds the lock, and the
// count still comes out exact. Only the URL changes between backends:
//
//	go run ./examples/counter -url 'zk://127.0.0.1:2181/locks?session_timeout=4s'
//	go run ./examples/counter -url etcd://127.0.0.1:2379/locks
//	go run ./examples/counter -url postgres://127.0.0.1/app
//	go run ./examples/counter -url mem://
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	_ "github.com/actorlock/actorlock/etcdbackend"
	"github.com/actorlock/actorlock/examples/internal/fleet"
	"github.com/actorlock/actorlock/examples/internal/shutdown"
	"github.com/actorlock/actorlock/lock"
	_ "github.com/actorlock/actorlock/pgbackend"
	_ "github.com/actorlock/actorlock/zkbackend"
)

const (
	lockName  = "counter"
	survivors = 3
	rounds    = 50
	victim    = "victim"
)

var (
	url  = flag.String("url", "mem://", "the backend")
	file = flag.String("file", "", "the file to count in (default: a temporary one)")
)

func main() {
	flag.Parse()
	stopping, stop := shutdown.Signalled()
	defer stop()
	b, err := backend.Open(*url)
	if err != nil {
		log.Fatal(err)
	}
	if role := fleet.Role(); role != "" {
		err = work(stopping, b, role, os.Stdout)
	} else {
		err = conduct(stopping, b)
	}
	if stopping.Err() != nil {
		fmt.Println("stopped")
	} else if err != nil {
		log.Fatal(err)
	}
}

// work is one worker. After its rounds the victim takes the lock once more, and hangs.
func work(stopping context.Context, b backend.Backend, role string, output io.Writer) error {
	m, err := lock.New(b)
	if err != nil {
		return err
	}
	// On SIGTERM a running increment finishes, and the next Do fails.
	stop := sync.OnceFunc(func() { _ = shutdown.Gracefully(m, time.Second) })
	defer stop()
	defer context.AfterFunc(stopping, stop)()

	ctx := context.Background()
	for range rounds {
		if err := m.Do(ctx, lockName, increment); err != nil {
			return err
		}
	}
	if role != victim {
		return nil
	}
	return m.Do(ctx, lockName, func(ctx context.Context, lease *lock.Lease) error {
		fmt.Fprintln(output, "the victim hangs while it holds the lock, with token", lease.Token())
		<-ctx.Done()
		return nil
	})
}

// increment loses counts if two ever run at once.
func increment(context.Context, *lock.Lease) error {
	count, err := read()
	if err != nil {
		return err
	}
	time.Sleep(time.Millisecond)
	return write(count + 1)
}

func read() (int, error) {
	text, err := os.ReadFile(*file)
	if err != nil {
		return 0, errors.WithStack(err)
	}
	count, err := strconv.Atoi(string(text))
	return count, errors.WithStack(err)
}

func write(count int) error {
	return errors.WithStack(os.WriteFile(*file, []byte(strconv.Itoa(count)), 0o600))
}

// conduct lines the survivors up behind the victim, kills it, and checks the count.
func conduct(stopping context.Context, b backend.Backend) error {
	ctx, cancel := context.WithTimeout(stopping, 30*time.Second)
	defer cancel()
	m, err := lock.New(b)
	if err != nil {
		return err
	}
	defer m.Close(ctx)
	if err := m.Ready(ctx); err != nil {
		return err
	}
	if *file == "" {
		dir, err := os.MkdirTemp("", "counter")
		if err != nil {
			return errors.WithStack(err)
		}
		defer os.RemoveAll(dir)
		*file = filepath.Join(dir, "count")
	}
	if err := write(0); err != nil {
		return err
	}

	// However this ends, the workers stop before their file is removed.
	workers := newCrew(stopping, b)
	defer workers.stop()
	said, says := io.Pipe()
	defer said.Close()
	doomed, err := workers.start(victim, says)
	if err != nil {
		return err
	}
	go func() { says.CloseWithError(doomed.wait()) }()
	line, err := bufio.NewReader(said).ReadString('\n')
	if err != nil {
		return errors.Wrap(err, "the victim ended early")
	}
	fmt.Print(line)

	var others [survivors]worker
	for i := range others {
		if others[i], err = workers.start(fmt.Sprint("survivor", i), os.Stdout); err != nil {
			return err
		}
	}
	for queue := []lock.Ticket{}; len(queue) <= survivors; time.Sleep(10 * time.Millisecond) {
		if queue, err = m.Inspect(ctx, lockName); err != nil {
			return err
		}
	}
	fmt.Println(survivors, "others wait behind it; killing it")
	doomed.kill()
	for _, other := range others {
		if err := other.wait(); err != nil {
			return errors.Wrap(err, "a survivor failed")
		}
	}
	return check((survivors + 1) * rounds)
}

func check(want int) error {
	count, err := read()
	if err != nil {
		return err
	}
	if count != want {
		return errors.Errorf("the count is %d, not %d", count, want)
	}
	fmt.Println("the count is exact:", count)
	return nil
}
