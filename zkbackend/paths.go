package zkbackend

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

const (
	// escapePrefix starts a level that stands for other text, which follows it in URL query encoding.
	escapePrefix = "_esc1_"
	// reservedLevel, at the top of the tree, is the server's own.
	reservedLevel = "zookeeper"
)

// root is the path of the directory of all locks, with no slash at its end: "" stands for "/".
type root string

func parseRoot(chroot, path string) (root, error) {
	if !strings.HasPrefix(path, "/") {
		return "", errors.Errorf("Root %q does not start with a slash", path)
	}
	path = strings.TrimRight(path, "/")
	if chroot != "" {
		path = "/" + chroot + path
	}
	levels := strings.Split(path, "/")[1:]
	switch {
	case len(path) > backend.MaxName:
		return "", errors.Errorf("Root is longer than %d bytes", backend.MaxName)
	case slices.ContainsFunc(levels, refused):
		return "", errors.Errorf("Root %q is not a path that ZooKeeper accepts", path)
	case len(levels) > 0 && levels[0] == reservedLevel:
		return "", errors.Errorf("Root %q is reserved for ZooKeeper itself", path)
	}
	return root(path), nil
}

// refused reports whether ZooKeeper rejects a level. The server sees UTF-16, and so rejects all that lies past
// U+FFFF as surrogates. Invalid UTF-8 reads as U+FFFD, which it rejects too.
func refused(level string) bool {
	return level == "" || level == "." || level == ".." || strings.ContainsFunc(level, func(r rune) bool {
		return r <= 0x1f || r >= 0x7f && r <= 0x9f || r >= 0xd800 && r <= 0xf8ff || r >= 0xfff0
	})
}

// taken reports whether a level would be mistaken for an escaped one, or could be the very name of a ticket.
func taken(level string) bool {
	ticket, ok := parseTicket(level)
	return ok && ticket.id != uuid.Nil || strings.HasPrefix(level, escapePrefix)
}

// directory returns the path of a lock.
func (r root) directory(lock string) string {
	var path strings.Builder
	path.Grow(len(r) + 1 + len(lock))
	path.WriteString(string(r))
	for level := range strings.SplitSeq(lock, "/") {
		if refused(level) || taken(level) || path.Len() == 0 && level == reservedLevel {
			level = escapePrefix + url.QueryEscape(level)
		}
		path.WriteByte('/')
		path.WriteString(level)
	}
	return path.String()
}

// lock is the inverse of directory. It reports false for a path that no name leads to.
func (r root) lock(directory string) (string, bool) {
	levels := strings.Split(strings.TrimPrefix(directory, string(r)+"/"), "/")
	for i, level := range levels {
		if escaped, ok := strings.CutPrefix(level, escapePrefix); ok {
			levels[i], _ = url.QueryUnescape(escaped) // a bad escape fails the comparison below
		}
	}
	lock := strings.Join(levels, "/")
	return lock, r.directory(lock) == directory
}

// hasTicket reports whether a key could be that of a ticket under the root.
func (r root) hasTicket(key string) bool {
	below, ok := strings.CutPrefix(key, string(r))
	levels := strings.Split(below, "/")
	if !ok || len(levels) < 3 || levels[0] != "" || slices.ContainsFunc(levels[1:], refused) {
		return false
	}
	_, ok = parseTicket(levels[len(levels)-1])
	return ok
}

// absolute returns a path as the server spells it.
func absolute(path string) string { return cmp.Or(path, "/") }

// splitPath returns a node's parent, "" at the top, and its name.
func splitPath(path string) (parent, name string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}
