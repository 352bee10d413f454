// Package pemfile reads certificates and keys as people and tools save them.
//
// It accepts any encoding that textfile does, indentation, and text between
// blocks. Unlike encoding/pem it refuses a block that is damaged or cut short
// instead of skipping it, so a half-written bundle is never taken for a shorter
// one. No error quotes the input.
package pemfile
