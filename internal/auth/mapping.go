package auth

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	ruleSyntax = regexp.MustCompile(`^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?)/?)\s*(?:,|$)`)
	// replacementPart matches an escape or a reference to a group, in Java's syntax.
	replacementPart = regexp.MustCompile(`\\.|\$\{\w+\}|\$\d*`)
)

// mappingRules are ssl.principal.mapping.rules. The first that matches a whole subject gives the name.
type mappingRules []mappingRule

// mappingRule is DEFAULT if it has no pattern.
type mappingRule struct {
	pattern, whole *regexp.Regexp
	template       string
	// toCase is L, U or empty.
	toCase string
}

func parseMappingRules(text string) (rules mappingRules, _ error) {
	for strings.TrimSpace(text) != "" {
		parts := ruleSyntax.FindStringSubmatch(text)
		if parts == nil {
			return nil, fmt.Errorf("%.80q does not start with DEFAULT or RULE:PATTERN/REPLACEMENT/", strings.TrimSpace(text))
		}
		var rule mappingRule
		if strings.Contains(parts[0], "RULE:") {
			var err error
			if rule.pattern, err = regexp.Compile(parts[1]); err == nil {
				rule.whole, err = regexp.Compile("^(?:" + parts[1] + ")$")
			}
			if err != nil {
				return nil, fmt.Errorf("rule %d must be in RE2's syntax, which has no lookaround or backreferences: %.200q", len(rules)+1, err.Error())
			}
			rule.template, rule.toCase = template(parts[2], rule.pattern.NumSubexp()), parts[3]
		}
		rules, text = append(rules, rule), text[len(parts[0]):]
	}
	if len(rules) == 0 {
		rules = mappingRules{{}}
	}
	return rules, nil
}

// template translates a replacement for package regexp. As in Kafka, a reference takes as many digits
// as name a group, and one to no group is text.
func template(replacement string, groups int) string {
	return replacementPart.ReplaceAllStringFunc(replacement, func(part string) string {
		if part[0] == '\\' {
			return strings.ReplaceAll(part[1:], "$", "$$")
		}
		if strings.HasPrefix(part, "${") {
			return part
		}
		for end := len(part); end > 1; end-- {
			if group, err := strconv.Atoi(part[1:end]); err == nil && group <= groups {
				return "${" + strconv.Itoa(group) + "}" + part[end:]
			}
		}
		return "$" + part
	})
}

func (rules mappingRules) apply(subject string) (name string, matched bool) {
	for _, rule := range rules {
		if rule.pattern == nil {
			return subject, true
		}
		if !rule.whole.MatchString(subject) {
			continue
		}
		name = rule.pattern.ReplaceAllString(subject, rule.template)
		switch rule.toCase {
		case "L":
			name = strings.ToLower(name)
		case "U":
			name = strings.ToUpper(name)
		}
		return name, true
	}
	return "", false
}
