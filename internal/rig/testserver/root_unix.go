//go:build unix

package testserver

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/pkg/errors"
)

const nobody = 65534

// ShedRoot sets Prepare for a program that refuses to run as root. If this process is root's, the program runs as
// the user nobody, who is given Dir and all that is in it now.
func (s *Server) ShedRoot() error {
	s.Prepare = func(cmd *exec.Cmd) {
		if os.Geteuid() == 0 {
			cmd.Dir = s.Dir
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
	}
	if os.Geteuid() != 0 {
		return nil
	}
	err := filepath.WalkDir(s.Dir, func(path string, _ fs.DirEntry, _ error) error { return os.Lchown(path, nobody, nobody) })
	return errors.Wrapf(err, "give the directory of %s to the user nobody", s.name)
}
