package cli

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/backup"
)

// storeForms is for help texts.
const storeForms = `A STORE is a directory, or s3://BUCKET/PREFIX. The keys for S3 come from AWS_ACCESS_KEY_ID and
AWS_SECRET_ACCESS_KEY.`

// storeOptions are the flags that say where backups are.
type storeOptions struct {
	location, endpoint, region string
}

func (o *storeOptions) addFlags(cmd *cobra.Command, name, usage string) {
	flags := cmd.Flags()
	flags.StringVar(&o.location, name, "", usage)
	flags.StringVar(&o.endpoint, "s3-endpoint", "", "the `URL` of an S3 server (default $AWS_ENDPOINT_URL, or Amazon's)")
	flags.StringVar(&o.region, "s3-region", "", "the bucket's `REGION` (default $AWS_REGION, or us-east-1)")
	_ = cmd.MarkFlagRequired(name) // It fails only for a flag that does not exist.
}

func (o *storeOptions) open() (backup.Store, error) {
	switch scheme, _, isURL := strings.Cut(o.location, ":/"); {
	case strings.HasPrefix(o.location, "s3://"):
		store, err := backup.NewS3Store(backup.S3Options{
			Location:     o.location,
			Endpoint:     cmp.Or(o.endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")),
			Region:       cmp.Or(o.region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
			AccessKey:    os.Getenv("AWS_ACCESS_KEY_ID"),
			SecretKey:    os.Getenv("AWS_SECRET_ACCESS_KEY"),
			SessionToken: os.Getenv("AWS_SESSION_TOKEN"),
		})
		if err != nil {
			return nil, usageError{err}
		}
		return store, nil
	case o.location == "" || isURL && !strings.Contains(scheme, "/"):
		return nil, usagef("a store is a directory or s3://BUCKET/PREFIX, not %q", o.location)
	case o.endpoint != "" || o.region != "":
		return nil, usagef("--s3-endpoint and --s3-region need a store that begins with s3://")
	}
	return backup.NewDirStore(nil, o.location), nil
}

// reportTo shows a job's progress and notes on standard error.
func reportTo(bar *progressBar) backup.Reporter {
	return backup.Reporter{Progress: bar.update, Note: func(message string) { bar.println("note: " + oneLine(message)) }}
}

func checkGeneration(cmd *cobra.Command, generation int64) error {
	if cmd.Flags().Changed("generation") && generation < 1 {
		return usagef("generations are numbered from 1")
	}
	return nil
}
