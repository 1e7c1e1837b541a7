// Package console drives the web console in headless Chromium, against a broker in the test's process. It needs
// chromium on PATH, and Node.js with npm. The driver, playwright-core, is fetched on first use, into the user's cache
// directory. The checks themselves are in testdata/console.test.mjs.
package console
