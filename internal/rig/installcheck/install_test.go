package installcheck

import (
	"crypto/rand"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/rig/testprogram"
)

const module = "github.com/actorlock/actorlock"

func TestMain(m *testing.M) { testprogram.Main(m) }

func TestInstall(t *testing.T) {
	url, _ := testprogram.NewStore(t, "zk").URL(time.Minute)
	repository := snapshot(t)
	takesLock := func(u *user, program string, args ...string) {
		output := testprogram.Start(u.T, exec.Command(filepath.Join(u.dir, program), args...)).Exits(0)
		if !strings.HasPrefix(output, "token ") || output == "token 0\n" {
			u.Errorf("%s printed %q, want a token", program, output)
		}
	}

	t.Run("from git", func(t *testing.T) {
		t.Parallel()
		u := newUser(t)
		u.fetchFromGit(repository)
		u.startModule()
		u.run("go", "build")
		takesLock(u, "hello", url)

		u.run("go", "install", module+"/cmd/actorlock@"+u.version)
		takesLock(u, "actorlock", "--url", url, "run", "install", "--", "sh", "-c", "echo token ${ACTORLOCK_TOKEN:?}")
	})

	t.Run("from a checkout as the README says", func(t *testing.T) {
		t.Parallel()
		u, checkout := newUser(t), filepath.Join(t.TempDir(), "actorlock")
		u.run("git", "clone", repository, checkout)
		u.copyIn("testdata/main.go")
		u.run("go", "mod", "init", "example.invalid/hello")
		for _, step := range installSteps(u) {
			u.run(strings.Fields(strings.ReplaceAll(step, "path/to/actorlock", checkout))...)
		}
		u.run("go", "build")
		takesLock(u, "hello", url)
		u.run("./actorlock", "--help")

		linked := u.run("go", "list", "-deps")
		for _, heavy := range []string{"go.etcd.io/", "google.golang.org/grpc", "github.com/jackc/", "github.com/spf13/", "pgregory.net/", "/internal/rig/"} {
			if strings.Contains(linked, heavy) {
				t.Errorf("a service with only lock and zkbackend links %s", heavy)
			}
		}
	})

	t.Run("from a zip with the newest dependencies", func(t *testing.T) {
		t.Parallel()
		u := newUser(t)
		u.fetchAsZip(repository)
		u.startModule()
		// Only the API moves. Proto.Actor imports the SDK, which must be recent enough for that without the user's help.
		u.run("go", "get", "go.opentelemetry.io/otel@latest", ".")
		u.run("go", "build", "go.opentelemetry.io/otel/sdk/metric")

		u.copyIn("testdata/neighbours.go")
		u.run("go", "get", ".", "go.etcd.io/etcd/client/v3@latest", "google.golang.org/grpc@latest", "google.golang.org/protobuf@latest",
			"go.opentelemetry.io/otel/exporters/prometheus@latest", "github.com/prometheus/client_golang@latest",
			"golang.org/x/net@latest", "golang.org/x/sync@latest", "golang.org/x/sys@latest")
		t.Log("with", u.run("go", "list", "-m", "go.opentelemetry.io/otel", "google.golang.org/grpc", "go.etcd.io/etcd/client/v3"))
		u.run("go", "build")
		takesLock(u, "hello", url)
		etcd, _ := testprogram.NewStore(t, "etcd").URL(time.Minute)
		takesLock(u, "hello", etcd)
	})
}

// installSteps returns the commands in the README's section on installing.
func installSteps(u *user) []string {
	readme, err := os.ReadFile("../../../README.md")
	u.check(err)
	block := regexp.MustCompile("(?s)\n## Install\n.*?```sh\n(.*?)\n```").FindSubmatch(readme)
	if block == nil {
		u.Fatal("the README has no commands under Install")
	}
	return strings.Split(regexp.MustCompile(" *#.*").ReplaceAllString(string(block[1]), ""), "\n")
}

// A user works in an empty directory. Go can reach nothing but a file proxy, which serves this module, and the
// configured proxy.
type user struct {
	*testing.T
	dir string
	env []string
	// version is new for every user, so that no cache can have it already.
	version string
	// modules is a private module cache, whose downloads are the file proxy.
	modules string
}

func newUser(t *testing.T) *user {
	u := &user{T: t, dir: t.TempDir(), modules: t.TempDir(), version: "v0.0.0-installcheck.x" + strings.ToLower(rand.Text())}
	u.env = slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "GIT_") })
	proxies := strings.FieldsFunc(u.run("go", "env", "GOPROXY"), func(r rune) bool { return r == ',' || r == '|' })
	proxies = slices.DeleteFunc(proxies, func(proxy string) bool { return proxy == "direct" })
	u.env = append(u.env, testprogram.GoFlags(), "GOWORK=off", "GOTOOLCHAIN=local", "GOBIN="+u.dir,
		"GOPROXY="+strings.Join(append([]string{"file://" + downloads(u.modules)}, proxies...), ","),
		"GONOPROXY=none", "GOSUMDB=off", "GOVCS=*:off",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")

	// Building in the real module cache reuses every compiled dependency. What that adds of ours is taken out again.
	shared := u.run("go", "env", "GOMODCACHE")
	t.Cleanup(func() { u.forget(shared) })
	return u
}

func downloads(cache string) string { return filepath.Join(cache, "cache", "download") }

func versions(cache string) string { return filepath.Join(downloads(cache), module, "@v") }

func (u *user) check(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

// run takes settings of the environment and then a command, as a shell does.
func (u *user) run(words ...string) string {
	u.Helper()
	first := slices.IndexFunc(words, func(word string) bool { return !strings.Contains(word, "=") })
	cmd := exec.Command(words[first], words[first+1:]...)
	var complaints strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = u.dir, slices.Concat(u.env, words[:first]), &complaints
	output, err := cmd.Output()
	if err != nil {
		u.Fatalf("%q: %v\n%s", words, err, &complaints)
	}
	return strings.TrimSpace(string(output))
}

// snapshot commits the work tree as it is, less what git ignores, to a new repository.
func snapshot(t *testing.T) (repository string) {
	u := newUser(t)
	tree, err := filepath.Abs("../../..")
	u.check(err)
	u.run("git", "init", "--bare")
	u.env = append(u.env, "GIT_DIR="+u.dir, "GIT_WORK_TREE="+tree)
	u.run("git", "add", "--all")
	u.run("git", "-c", "user.name=check", "-c", "user.email=check@example.invalid", "commit", "--message=snapshot")
	return u.dir
}

// fetchFromGit has Go clone the module. It uses the private cache, or the real one would keep the clone.
func (u *user) fetchFromGit(repository string) {
	u.run("git", "-C", repository, "tag", u.version)
	u.run("GOMODCACHE="+u.modules, "GOPROXY=direct", "GOVCS=*:git",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"go", "mod", "download", "-modcacherw", module+"@"+u.version)
}

func (u *user) fetchAsZip(repository string) {
	u.check(os.MkdirAll(versions(u.modules), 0o700))
	u.run("git", "-C", repository, "archive", "--prefix="+module+"@"+u.version+"/", "--output="+filepath.Join(versions(u.modules), u.version+".zip"), "HEAD")
	for name, text := range map[string]string{
		"list":              u.version,
		u.version + ".info": `{"Version":"` + u.version + `"}`,
		u.version + ".mod":  u.run("git", "-C", repository, "show", "HEAD:go.mod"),
	} {
		u.check(os.WriteFile(filepath.Join(versions(u.modules), name), []byte(text+"\n"), 0o600))
	}
}

func (u *user) startModule() {
	u.copyIn("testdata/main.go")
	u.run("go", "mod", "init", "example.invalid/hello")
	u.run("go", "get", module+"@"+u.version, ".")
}

func (u *user) copyIn(file string) {
	text, err := os.ReadFile(file)
	u.check(err)
	u.check(os.WriteFile(filepath.Join(u.dir, filepath.Base(file)), text, 0o600))
}

// forget removes this user's version from a module cache. Go writes the list of versions again when it next adds one.
func (u *user) forget(cache string) {
	source := filepath.Join(cache, module+"@"+u.version)
	_ = filepath.WalkDir(source, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, 0o700) })
	files, err := filepath.Glob(filepath.Join(versions(cache), u.version+".*"))
	u.check(err)
	for _, path := range append(files, source, filepath.Join(versions(cache), "list")) {
		u.check(os.RemoveAll(path))
	}
}
