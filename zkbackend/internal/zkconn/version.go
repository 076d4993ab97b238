package zkconn

import (
	"cmp"
	"runtime/debug"

	"github.com/pkg/errors"
)

// The socket relies on how this one version of the client reads, writes and reconnects.
const (
	clientModule  = "github.com/go-zookeeper/zk"
	clientVersion = "v1.0.4"
)

// errStrangeClient catches another version in a program that does not record its modules.
var errStrangeClient = errors.New(clientModule + " does not behave like " + clientVersion + ", which zkbackend needs")

// CheckClient fails if the program was built with another version of the client. build may be nil.
func CheckClient(build *debug.BuildInfo) error {
	for _, module := range cmp.Or(build, &debug.BuildInfo{}).Deps {
		if used := cmp.Or(module.Replace, module); module.Path == clientModule && used.Version != clientVersion {
			return errors.Errorf("this program has %s %s, and only %s is known to be safe: add `replace %s => %[4]s %[3]s` to go.mod",
				used.Path, used.Version, clientVersion, clientModule)
		}
	}
	return nil
}
