package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

func (c *Config) applyFile(path string, settings *pflag.FlagSet) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(text) > maxFileBytes {
		return fmt.Errorf("it is larger than the limit of %d bytes", maxFileBytes)
	}
	if err = c.applyYAML(text, settings); err != nil && bytes.ContainsRune(text, '\u00a0') {
		return fmt.Errorf("%w; it has no-break spaces, as text from a web page does, where YAML needs plain ones", err)
	}
	return err
}

func (c *Config) applyYAML(text []byte, settings *pflag.FlagSet) error {
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("```")) {
		return errors.New("it starts with a Markdown fence; remove the lines of backticks")
	}
	var document, another yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if err := decoder.Decode(&another); !errors.Is(err, io.EOF) && (err != nil || !isNull(another.Content[0])) {
		return errors.Join(errors.New("it must hold one YAML document"), err)
	}

	seen := map[*pflag.Flag]bool{}
	return eachKey(document.Content[0], func(key string, value *yaml.Node) error {
		setting := lookup(settings, key)
		switch {
		case setting == nil || setting.Name == "config":
			return errors.New(`unknown key; "allocd serve --help" lists the settings`)
		case seen[setting]:
			return errors.New("it is given twice")
		}
		if seen[setting] = true; isNull(value) {
			return nil
		}
		if setting.Name == "dir" {
			return c.applyDisks(value)
		}
		values, err := scalars(value)
		if err != nil {
			return err
		}
		if setting.Name == "zk" {
			values = []string{strings.Join(values, ",")}
		}
		return set(setting, values)
	})
}

func (c *Config) applyDisks(list *yaml.Node) error {
	for _, item := range items(list) {
		var disk Disk
		if item.Kind == yaml.ScalarNode && !isNull(item) {
			disk.Path = strings.TrimSpace(item.Value)
		} else if err := eachKey(item, disk.apply); err != nil {
			return err
		}
		if disk.Path == "" {
			return fmt.Errorf("the entry on line %d has no path", item.Line)
		}
		c.Disks = append(c.Disks, disk)
	}
	return nil
}

func (d *Disk) apply(key string, node *yaml.Node) error {
	values, err := scalars(node)
	if err != nil {
		return err
	}
	if key != "labels" && len(values) != 1 {
		return errors.New("takes one value")
	}
	switch key {
	case "path", "pattern":
		if d.Path != "" {
			return errors.New("a directory has a path or a pattern, not both")
		}
		d.Path, d.Pattern = values[0], key == "pattern"
		if d.Pattern {
			return checkPattern(d.Path)
		}
	case "labels":
		d.Labels = splitList(strings.Join(values, ","))
	case "iops":
		iops, err := strconv.ParseUint(values[0], 10, 32)
		if d.IOPS = float64(iops); err != nil || iops == 0 {
			return fmt.Errorf("%.100q is not a positive whole number, such as 3000", values[0])
		}
	case "bandwidth":
		size, err := humanize.ParseBytes(strings.TrimSuffix(values[0], "/s"))
		// A bare small number was surely meant as megabytes, and a comma may or may not be a decimal point.
		if d.BytesPerSecond = float64(size); err != nil || size < 64<<10 || strings.Contains(values[0], ",") {
			return fmt.Errorf("%.100q is not a rate with a unit, such as 125MiB/s", values[0])
		}
	default:
		return errors.New("unknown key; a directory has path or pattern, labels, iops and bandwidth")
	}
	return nil
}

// keyError says where in the file an error is.
type keyError struct {
	line int
	key  string
	err  error
}

func (e *keyError) Error() string { return fmt.Sprintf("line %d: %.100q: %v", e.line, e.key, e.err) }

func eachKey(mapping *yaml.Node, apply func(key string, value *yaml.Node) error) error {
	if isNull(mapping) {
		return nil
	}
	if mapping.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: want lines of the form \"key: value\"", mapping.Line)
	}
	seen := map[string]bool{}
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		err := errors.New("it is given twice")
		if !seen[key.Value] {
			err = apply(key.Value, resolve(mapping.Content[i+1]))
		}
		if _, located := errors.AsType[*keyError](err); located {
			return err
		} else if err != nil {
			return &keyError{key.Line, key.Value, err}
		}
		seen[key.Value] = true
	}
	return nil
}

func scalars(node *yaml.Node) ([]string, error) {
	var values []string
	for _, item := range items(node) {
		if item.Kind != yaml.ScalarNode || isNull(item) {
			return nil, errors.New("takes plain values")
		}
		values = append(values, strings.TrimSpace(item.Value))
	}
	return values, nil
}

// items lets one value stand for a list of one.
func items(node *yaml.Node) []*yaml.Node {
	if isNull(node) {
		return nil
	}
	if node.Kind != yaml.SequenceNode {
		return []*yaml.Node{node}
	}
	list := make([]*yaml.Node, len(node.Content))
	for i, item := range node.Content {
		list[i] = resolve(item)
	}
	return list
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
