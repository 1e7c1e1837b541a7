package console

import (
	"embed"
	"net/http"
	"path"
)

// assets are served as they are written. They stay in the binary's read-only pages until somebody asks for one.
//
//go:embed assets
var assets embed.FS

// The types are given here because package mime reads the machine's own tables, which differ.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

// contentPolicy allows the console's own files and nothing inline. Trusted Types make the browser itself refuse to parse
// any string as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func serveIndex(w http.ResponseWriter, _ visit) { writeAsset(w, "index.html") }

func serveAsset(w http.ResponseWriter, v visit) { writeAsset(w, v.PathValue("name")) }

func writeAsset(w http.ResponseWriter, name string) {
	contents, err := assets.ReadFile("assets/" + name)
	if err != nil {
		writeLines(w, http.StatusNotFound, "There is no such file.")
		return
	}
	writeHeader(w, http.StatusOK, contentTypes[path.Ext(name)])
	_, _ = w.Write(contents) // It fails only if the client has gone.
}
