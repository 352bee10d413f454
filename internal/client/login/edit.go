package login

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	k8syaml "sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/files/textfile"
)

// change edits the top mapping of a kubeconfig. Working on YAML nodes keeps
// the comments, order and unknown fields that client-go's writer would drop.
type change func(root *yaml.Node) error

func setCurrentContext(name string) change {
	return func(root *yaml.Node) error {
		setName(field(root, "current-context"), name)
		return nil
	}
}

// setEntry sets the body, under key, of the named item of a list.
func setEntry[T any](list, name, key string, body T) change {
	return func(root *yaml.Node) error {
		text, err := k8syaml.Marshal(body)
		if err != nil {
			return err
		}
		var parsed yaml.Node
		if err := yaml.Unmarshal(text, &parsed); err != nil {
			return err
		}
		items := field(root, list)
		if len(items.Content) == 0 {
			if items.Kind == yaml.AliasNode {
				return fmt.Errorf("%s is a YAML alias", list)
			}
			items.Kind, items.Tag, items.Value, items.Style = yaml.SequenceNode, "!!seq", "", 0
		}
		for _, item := range items.Content {
			if found := lookup(item, "name"); found != nil && found.Value == name {
				*field(item, key) = *parsed.Content[0]
				return nil
			}
		}
		item := &yaml.Node{Kind: yaml.MappingNode}
		setName(field(item, "name"), name)
		*field(item, key) = *parsed.Content[0]
		items.Content = append(items.Content, item)
		return nil
	}
}

func removeEntry(list, name string) change {
	return func(root *yaml.Node) error {
		items := lookup(root, list)
		if item := named(items, name); item != nil {
			items.Content = slices.DeleteFunc(items.Content, func(other *yaml.Node) bool { return other == item })
		}
		return nil
	}
}

// setName always quotes, because kubectl reads names such as no and on as booleans.
func setName(node *yaml.Node, name string) {
	node.Kind, node.Tag, node.Value, node.Style = yaml.ScalarNode, "!!str", name, yaml.DoubleQuotedStyle
}

func lookup(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

// field returns a key's value, adding the key if it is missing.
func field(mapping *yaml.Node, key string) *yaml.Node {
	if value := lookup(mapping, key); value != nil {
		return value
	}
	value := &yaml.Node{}
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	return value
}

// editKubeconfig applies changes under kubectl's own lock, and replaces the
// file in one step, behind any symbolic link, with its mode and owner.
func editKubeconfig(ctx context.Context, path string, changes []change) error {
	target, err := followLinks(path)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(target), 0o700)
	}
	if err != nil {
		return fmt.Errorf("prepare the kubeconfig %s: %w", path, err)
	}
	unlock, err := lockKubeconfig(ctx, path)
	if err != nil {
		return err
	}
	defer unlock()

	mode := fs.FileMode(0o600)
	var before []byte
	info, err := os.Stat(target)
	if err == nil {
		mode = info.Mode().Perm()
		if !info.Mode().IsRegular() || mode&0o200 == 0 {
			return fmt.Errorf("%s is not a writable file; give another with --kubeconfig", path)
		}
		before, err = textfile.Read(target)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the kubeconfig: %w", err)
	}
	after, err := applyChanges(before, changes)
	if err == nil {
		if _, invalid := clientcmd.Load(after); invalid != nil {
			err = errors.New("the result would not be a valid kubeconfig")
		}
	}
	if err != nil {
		return fmt.Errorf("edit %s: %w; give another file with --kubeconfig", path, err)
	}
	if err := atomicfile.Write(target, after, mode); err != nil {
		return fmt.Errorf("write the kubeconfig: %w; give another file with --kubeconfig", err)
	}
	return nil
}

func applyChanges(data []byte, changes []change) ([]byte, error) {
	var document yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	err := decoder.Decode(&document)
	switch {
	case errors.Is(err, io.EOF): // nothing, or only comments
		return applyChanges(append(bytes.Clone(data), "\napiVersion: v1\nkind: Config\n"...), changes)
	case err != nil:
		return nil, err
	}
	var next yaml.Node
	if err := decoder.Decode(&next); !errors.Is(err, io.EOF) && (err != nil || next.Content[0].Tag != "!!null") {
		return nil, errors.New("it holds several YAML documents, and kubectl reads only the first")
	}
	root := document.Content[0]
	if root.Kind != yaml.MappingNode {
		root.Kind, root.Tag, root.Value = yaml.MappingNode, "!!map", ""
	}
	for _, apply := range changes {
		if err := apply(root); err != nil {
			return nil, err
		}
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := errors.Join(encoder.Encode(&document), encoder.Close()); err != nil || !json.Valid(data) {
		return out.Bytes(), err
	}
	// A kubeconfig in JSON stays JSON.
	compact, err := k8syaml.YAMLToJSON(out.Bytes())
	if err != nil {
		return nil, err
	}
	out.Reset()
	err = json.Indent(&out, compact, "", "  ")
	return append(out.Bytes(), '\n'), err
}

// followLinks also follows a link whose target does not exist yet.
func followLinks(path string) (string, error) {
	for range 40 {
		info, err := os.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return path, nil
		case err != nil:
			return "", err
		case info.Mode()&fs.ModeSymlink == 0:
			return path, nil
		}
		link, err := os.Readlink(path)
		if err != nil {
			return "", err
		}
		if !filepath.IsAbs(link) {
			dir, err := filepath.EvalSymlinks(filepath.Dir(path))
			if err != nil {
				return "", err
			}
			link = filepath.Join(dir, link)
		}
		path = link
	}
	return "", errors.New("its symbolic links form a loop")
}

// lockKubeconfig takes the lock that kubectl config takes: a file beside it.
func lockKubeconfig(ctx context.Context, path string) (unlock func(), err error) {
	lock := path + ".lock"
	err = wait.PollUntilContextTimeout(ctx, lockPoll, 10*time.Second, true, func(context.Context) (bool, error) {
		file, err := os.OpenFile(lock, os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		return true, file.Close()
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another program is editing %s; if none is, remove %s", path, lock)
	} else if err != nil {
		return nil, fmt.Errorf("lock the kubeconfig: %w; give another file with --kubeconfig", err)
	}
	return func() { _ = os.Remove(lock) }, nil
}
