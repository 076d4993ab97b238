package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// Names, hosts and data come from whoever can write to the backend. Only what strconv.IsPrint accepts reaches a
// terminal as it is, which rules out escapes, line breaks, and the characters that reorder or hide text.

// These match the password of a URL that was typed in the wrong place.
var (
	credentials       = regexp.MustCompile(`://.*@`)
	passwordParameter = regexp.MustCompile(`(?i)(password=)[^\s&"]*`)
)

// say prints one line on standard error.
func say(format string, args ...any) {
	text := credentials.ReplaceAllString(fmt.Sprintf(format, args...), "://***@")
	text = passwordParameter.ReplaceAllString(text, "${1}***")
	fmt.Fprintln(os.Stderr, "actorlock:", escape(text))
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// escape writes what is not printable as \uXXXX, which is also how JSON has it.
func escape(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}

// cell is text for a table. It is quoted if it has spaces or needs escapes, so that it cannot pass for other cells.
func cell(text string) string {
	quoted := strconv.Quote(text)
	switch {
	case text == "":
		return "-"
	case text == "-", strings.Contains(text, " "), quoted[1:len(quoted)-1] != text:
		return quoted
	}
	return text
}

// shortCell is cell for text of any length.
func shortCell(text string) string {
	const most = 60
	if utf8.RuneCountInString(text) > most {
		return cell(fmt.Sprintf("%.*s", most, text)) + "..."
	}
	return cell(text)
}
