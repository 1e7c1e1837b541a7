package houserules

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add the new exported names to api.txt")

const apiHeader = "# What the public packages export, and keep for good. Lines are added, by\n" +
	"# `go test ./internal/houserules -update`, and never changed or removed. See docs/embedding.md.\n"

func TestThePublicAPIIsThatInTheList(t *testing.T) {
	a := api{features: map[string]bool{}, private: map[string]bool{}}
	var files []*ast.File
	eachFile(t, ".go", func(name string, source []byte) {
		if dir := path.Dir(name); slices.Contains(layers, dir) && !strings.Contains(dir, "/") && !strings.HasSuffix(name, "_test.go") {
			file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ParseComments|parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
			a.notePrivateTypes(file)
		}
	})
	for _, file := range files {
		a.addFile(file)
	}
	for _, problem := range a.problems {
		t.Error(problem)
	}

	text, _ := fs.ReadFile(root, "api.txt")
	listed := map[string]bool{}
	for line := range strings.Lines(strings.TrimPrefix(string(text), apiHeader)) {
		line = strings.TrimSuffix(line, "\n")
		if listed[line] = true; !a.features[line] {
			t.Errorf("this is promised in api.txt, but has gone or changed: %s", line)
		}
	}
	for _, feature := range slices.Sorted(maps.Keys(a.features)) {
		if !listed[feature] && !*update {
			t.Errorf(`this is not in api.txt; unexport it, end its comment with "For this module only.", or keep it for good with -update: %s`, feature)
		}
	}
	if *update {
		maps.Copy(listed, a.features)
		if err := os.WriteFile("../../api.txt", []byte(apiHeader+strings.Join(slices.Sorted(maps.Keys(listed)), "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// api gathers what the public packages promise, with one line for each feature.
type api struct {
	features map[string]bool
	// private holds the exported types that are for this module only, such as "log.Cursor".
	private  map[string]bool
	problems []string
	file     *ast.File
}

func says(comment *ast.CommentGroup, sentence string) bool {
	return strings.Contains(strings.Join(strings.Fields(comment.Text()), " "), sentence)
}

func isPrivate(comments ...*ast.CommentGroup) bool {
	return slices.ContainsFunc(comments, func(c *ast.CommentGroup) bool { return says(c, "For this module only.") })
}

func (a *api) notePrivateTypes(file *ast.File) {
	for _, decl := range file.Decls {
		if group, ok := decl.(*ast.GenDecl); ok {
			for _, spec := range group.Specs {
				if spec, ok := spec.(*ast.TypeSpec); ok && isPrivate(group.Doc, spec.Doc) {
					a.private[file.Name.Name+"."+spec.Name.Name] = true
				}
			}
		}
	}
}

func (a *api) isPromised(name string) bool {
	return ast.IsExported(name) && !a.private[a.file.Name.Name+"."+name]
}

func (a *api) add(format string, values ...any) {
	a.features[a.file.Name.Name+": "+fmt.Sprintf(format, values...)] = true
}

func (a *api) addFile(file *ast.File) {
	a.file = file
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if a.isPromised(decl.Name.Name) || decl.Recv != nil && decl.Name.IsExported() {
				a.addFunc(decl)
			}
		case *ast.GenDecl:
			if decl.Tok == token.CONST || decl.Tok == token.VAR {
				a.addValues(decl)
			}
			for _, spec := range decl.Specs {
				if spec, ok := spec.(*ast.TypeSpec); ok && a.isPromised(spec.Name.Name) {
					a.addType(spec)
				}
			}
		}
	}
}

func (a *api) addFunc(decl *ast.FuncDecl) {
	if isPrivate(decl.Doc) {
		return
	}
	receiver := ""
	if decl.Recv != nil {
		receiver = types.ExprString(decl.Recv.List[0].Type)
		if name, _, _ := strings.Cut(strings.TrimPrefix(receiver, "*"), "["); !a.isPromised(name) {
			return
		}
		receiver = "(" + receiver + ") "
	}
	a.add("func %s%s%s%s", receiver, decl.Name, a.typeParameters(decl.Type.TypeParams), strings.TrimPrefix(a.text(decl.Type), "func"))
}

var iotaWord = regexp.MustCompile(`\biota\b`)

// addValues lists constants with their values, which callers may have stored. A variable must be an error,
// since its type cannot be read off here.
func (a *api) addValues(group *ast.GenDecl) {
	var defined *ast.ValueSpec
	for row, spec := range group.Specs {
		spec := spec.(*ast.ValueSpec)
		if spec.Values != nil {
			defined = spec
		}
		for i, name := range spec.Names {
			switch {
			case !name.IsExported() || isPrivate(group.Doc, spec.Doc):
			case group.Tok == token.CONST:
				value := iotaWord.ReplaceAllString(types.ExprString(defined.Values[i]), strconv.Itoa(row))
				a.add("const %s = %s", strings.TrimSpace(name.Name+" "+a.text(defined.Type)), value)
			case strings.HasPrefix(name.Name, "Err"):
				a.add("var %s error", name)
			default:
				a.problems = append(a.problems, fmt.Sprintf("%s.%s is an exported variable, and no error", a.file.Name, name))
			}
		}
	}
}

func (a *api) addType(spec *ast.TypeSpec) {
	name := spec.Name.Name + a.typeParameters(spec.TypeParams)
	fields, isStruct := spec.Type.(*ast.StructType)
	if spec.Assign.IsValid() {
		name += " ="
	}
	if !isStruct {
		a.add("type %s %s", name, a.text(spec.Type))
		return
	}
	a.add("type %s struct", name)
	end := fields.End()
	for _, comment := range a.file.Comments {
		if comment.Pos() > fields.Pos() && says(comment, "The rest are for this module only.") {
			end = min(end, comment.Pos())
		}
	}
	for _, field := range fields.Fields.List {
		if field.Pos() > end || isPrivate(field.Doc) {
			continue
		}
		if embedded := strings.TrimPrefix(types.ExprString(field.Type), "*"); field.Names == nil && ast.IsExported(path.Ext("." + embedded)[1:]) {
			a.add("type %s struct, embedded %s", name, a.text(field.Type))
		}
		for _, fieldName := range field.Names {
			if fieldName.IsExported() {
				a.add("type %s struct, %s %s", name, fieldName, a.text(field.Type))
			}
		}
	}
}

func (a *api) typeParameters(list *ast.FieldList) string {
	if list == nil {
		return ""
	}
	var each []string
	for _, field := range list.List {
		for _, name := range field.Names {
			each = append(each, name.Name+" "+a.text(field.Type))
		}
	}
	return "[" + strings.Join(each, ", ") + "]"
}

// text prints a type without the names of its parameters, which may change, or its unexported methods. It
// notes each mention of a type that is not promised.
func (a *api) text(expr ast.Expr) string {
	if expr == nil {
		return ""
	}
	ast.Inspect(expr, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncType:
			dropNames(node.Params)
			dropNames(node.Results)
		case *ast.InterfaceType:
			node.Methods.List = slices.DeleteFunc(node.Methods.List, func(m *ast.Field) bool { return m.Names != nil && !m.Names[0].IsExported() })
		case *ast.SelectorExpr:
			a.checkMention(types.ExprString(node.X), node.Sel.Name)
			return false
		case *ast.Ident:
			a.checkMention(a.file.Name.Name, node.Name)
		}
		return true
	})
	return types.ExprString(expr)
}

func (a *api) checkMention(pkg, name string) {
	if a.private[pkg+"."+name] || slices.Contains(layers, "internal/"+pkg) {
		a.problems = append(a.problems, fmt.Sprintf("package %s promises something that names %s.%s, which is for this module only", a.file.Name, pkg, name))
	}
}

func dropNames(list *ast.FieldList) {
	if list == nil {
		return
	}
	var bare []*ast.Field
	for _, field := range list.List {
		bare = append(bare, slices.Repeat([]*ast.Field{{Type: field.Type}}, max(len(field.Names), 1))...)
	}
	list.List = bare
}
