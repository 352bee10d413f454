package authn_test

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func tokenFiles() map[string]string {
	const plain = "s3cret-1,zoë,1,\"dev,42\"\ns3cret-2,ci,2\n"
	return map[string]string{
		"plain":                     plain,
		"a byte-order mark":         "\ufeff" + plain,
		"CRLF":                      strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":                    authtest.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)),
		"comments and blank rows":   "# tokens, \"old\n\n  # s3cret-3,gone,3\n,,,\n\"\";\"\"\n" + plain,
		"spaces":                    " s3cret-1 , zoë , 1 , \"dev, 42\"  \ns3cret-2\t,ci,2 ",
		"a header":                  "token,user,uid,groups\n" + plain,
		"kube-apiserver's template": "token,user,uid,\"group1,group2,group3\"\n" + plain,
		"a header in other words":   "Bearer Token,User Name,ID,Groups\n" + plain,
		"reordered columns":         "user,note,groups,token\nzoë,laptop,\"dev,42\",s3cret-1\nci,,,s3cret-2\n",
		"semicolons":                "sep=;\ns3cret-1;zoë;1;dev,42\ns3cret-2;ci;2;\n",
		"tabs":                      "s3cret-1\tzoë\t\tdev,42\ns3cret-2\tci\t2\t\n",
		"quotes everywhere":         "\"s3cret-1\",\"zoë\",\"1\",\"dev,42\",\"\"\n\"s3cret-2\",\"ci\"\n",
		"a line twice":              plain + plain,
	}
}

func TestTokenFilesAreReadAsPeopleSaveThem(t *testing.T) {
	for name, text := range tokenFiles() {
		t.Run(name, func(t *testing.T) {
			file, err := authn.ParseTokenFile("static", "tokens.csv", []byte(text))
			if err != nil {
				t.Fatal(err)
			}
			if id := authtest.Accepts(t, file, authtest.Request("s3cret-1"), "static:zoë"); !slices.Equal(id.Groups, []string{"dev", "42"}) {
				t.Errorf("groups are %q", id.Groups)
			}
			if id := authtest.Accepts(t, file, authtest.Request("s3cret-2"), "static:ci"); len(id.Groups) > 0 {
				t.Errorf("groups are %q", id.Groups)
			}
			for _, word := range []string{"token", "user", "s3cret-3", "s3cret", "sep="} {
				if id, err := file.Authenticate(authtest.Request(word)); err == nil {
					t.Errorf("%q is a credential for %s", word, id)
				}
			}
		})
	}
}

func TestFaultyTokenLinesAreNamedAndNotQuoted(t *testing.T) {
	for line, want := range map[string]string{
		"s3cret":                  "a token and a user",
		",s3cret,1":               "a token and a user",
		"s3cret,ci,1,dev,ops":     "one pair of quotes",
		`s3cret,ci,1,"dev`:        "quote",
		"s3cret one,ci,1":         "space",
		"s3cret,c\x01i,1":         "control character",
		"s3cret,ci,1,dev # old":   "comment",
		"s3cret,ci,1,“dev”":       "typographic",
		"s3cret-0,another,1":      "earlier line",
		"gatehouse_s3cret,ci,1":   "gatehouse_",
		"1.23457E+15,ci,1":        "spreadsheet",
		"n/a,ci,1":                "placeholder",
		"<REDACTED>,ci,1":         "placeholder",
		"-,ci,1":                  "placeholder",
		"Tokens,production":       "column's name",
		"key,user,uid,groups":     "header",
		"token,user,uid,whatever": "groups column",
	} {
		_, err := authn.ParseTokenFile("static", "tokens.csv", []byte("s3cret-0,alice,0\n\n"+line+"\n"))
		if err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gave %v", line, err)
			continue
		}
		authtest.Contains(t, err.Error(), "tokens.csv:3: ", want)
	}
}

func TestAnUnknownHeaderIsNotTakenForABlankedToken(t *testing.T) {
	for _, text := range []string{
		",user,key\n0,alice,s3cret-1\n1,bob,s3cret-2\n",
		",Person,Kennwort\n1,alice,s3cret-1\n",
		"# exported\n-,Name,Key\nalice@example.com,Alice,s3cret-1\n",
	} {
		file, err := authn.ParseTokenFile("static", "tokens.csv", []byte(text))
		if file != nil || err == nil {
			t.Errorf("the first column of %q was taken for tokens", text)
			continue
		}
		authtest.Contains(t, err.Error(), "header")
	}
	for _, text := range []string{
		",ci,1\ns3cret-2,cd,2\n",
		"short,cd,2\n,user,1\n",
		"token,user\n,ci\nshort,cd\n",
	} {
		if file, err := authn.ParseTokenFile("static", "tokens.csv", []byte(text)); file == nil {
			t.Errorf("%q was refused: %v", text, err)
		}
	}
}

func FuzzTokenFile(f *testing.F) {
	for _, text := range tokenFiles() {
		f.Add(text, "s3cret-1")
	}
	f.Add("token,user\n", "token")
	f.Fuzz(func(t *testing.T, text, token string) {
		file, err := authn.ParseTokenFile("static", "tokens.csv", []byte(text))
		if err != nil {
			authtest.Contains(t, err.Error(), "tokens.csv:")
			return
		}
		r := authtest.Request(token)
		id, err := file.Authenticate(r)
		if err != nil {
			return
		}
		authtest.Accepts(t, authn.Chain{file}, r, id.String())
		if strings.EqualFold(authn.BearerToken(r), "token") {
			t.Error("a header became a credential")
		}
		if strings.Contains(text, "\x00") || strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff") {
			return // UTF-16
		}
		windows, err := authn.ParseTokenFile("static", "tokens.csv", []byte(strings.ReplaceAll("# saved again\n"+text, "\n", "\r\n")))
		if err != nil {
			t.Fatalf("with CRLF and a comment: %v", err)
		}
		authtest.Accepts(t, windows, r, id.String())
	})
}
