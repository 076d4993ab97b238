// Package docs has no code. Its tests keep the manual true to the tree.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	tree    = os.DirFS("..")
	goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
)

func read(t *testing.T, patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		names, err := fs.Glob(tree, pattern)
		if err != nil || len(names) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		for _, name := range names {
			text, err := fs.ReadFile(tree, name)
			if err != nil {
				t.Fatal(err)
			}
			files[name] = string(text)
		}
	}
	return files
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// Examples are compiled with their packages' tests, so code that stands in one compiles.
func TestCodeComesFromExamples(t *testing.T) {
	var compiled strings.Builder
	for _, code := range read(t, "*/example*_test.go", "examples/*/*.go", "internal/rig/graintest/example_test.go") {
		compiled.WriteString(squeeze(code))
	}
	for name, page := range read(t, "README.md", "docs/*.md") {
		for _, block := range goBlock.FindAllStringSubmatch(page, -1) {
			if !strings.Contains(compiled.String(), squeeze(block[1])) {
				t.Errorf("%s has code that is in no example:\n%s", name, block[1])
			}
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := read(t, "README.md", "docs/*.md")
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(page, ""), -1) {
			if _, err := fs.Stat(tree, path.Join(path.Dir(name), match[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		if name != "README.md" && !strings.Contains(pages["README.md"], "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
}
