package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

const (
	produceQuota = "producer_byte_rate"
	consumeQuota = "consumer_byte_rate"
)

// quotaEntity maps "user" and "client-id" to a name, or to nil for the default.
type quotaEntity map[string]*string

func (e quotaEntity) String() string {
	var parts []string
	for _, kind := range slices.Backward(slices.Sorted(maps.Keys(e))) {
		if e[kind] == nil {
			parts = append(parts, "default "+kind)
		} else {
			parts = append(parts, fmt.Sprintf("%s %q", kind, *e[kind]))
		}
	}
	return strings.Join(parts, " with ")
}

type entityQuotas struct {
	Entity quotaEntity        `json:"entity"`
	Quotas map[string]float64 `json:"quotas"`
}

func (q entityQuotas) rate(key string) string {
	if rate, limited := q.Quotas[key]; limited {
		return exactSize(int64(rate)) + "/s"
	}
	return "-"
}

func newQuotaCommand() *cobra.Command {
	client := new(clientOptions)
	cmd := newGroup("quota", "List, set and delete limits on how fast clients may produce and consume",
		newQuotaListCommand(client),
		newQuotaSetCommand(client),
		newQuotaDeleteCommand(client),
	)
	client.addFlags(cmd)
	return cmd
}

// quotaFlags name an entity.
type quotaFlags struct {
	user, clientID               string
	defaultUser, defaultClientID bool
}

func (f *quotaFlags) add(cmd *cobra.Command, client *clientOptions) {
	cmd.Flags().StringVar(&f.user, "user", "", "for this `USER`")
	cmd.Flags().BoolVar(&f.defaultUser, "default-user", false, "for each user that has no quota of its own")
	cmd.Flags().StringVar(&f.clientID, "client-id", "", "for clients with this `ID`")
	cmd.Flags().BoolVar(&f.defaultClientID, "default-client-id", false, "for each client id that has no quota of its own")
	cmd.MarkFlagsMutuallyExclusive("user", "default-user")
	cmd.MarkFlagsMutuallyExclusive("client-id", "default-client-id")
	completeFlag(cmd, "user", client.completeUsers())
	addJSONFlag(cmd)
}

func (f *quotaFlags) entity() (quotaEntity, error) {
	entity := quotaEntity{}
	if strings.HasPrefix(f.user, "User:") {
		return nil, usagef(`leave out "User:", which belongs to principals in ACLs`)
	}
	if f.user != "" || f.defaultUser {
		entity["user"] = nullIfZero(f.user)
	}
	if f.clientID != "" || f.defaultClientID {
		entity["client-id"] = nullIfZero(f.clientID)
	}
	if len(entity) == 0 {
		return nil, usagef("say for whom, with --user, --default-user, --client-id or --default-client-id")
	}
	return entity, nil
}

func listQuotas(cmd *cobra.Command, client *clientOptions) (all []entityQuotas, err error) {
	err = client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		described, err := admin.DescribeClientQuotas(ctx, false, nil)
		for _, entry := range described {
			q := entityQuotas{Entity: quotaEntity{}, Quotas: map[string]float64{}}
			for _, part := range entry.Entity {
				q.Entity[part.Type] = part.Name
			}
			for _, value := range entry.Values {
				q.Quotas[value.Key] = value.Value
			}
			all = append(all, q)
		}
		return refusal("list quotas", err, "")
	})
	slices.SortFunc(all, func(a, b entityQuotas) int { return cmp.Compare(a.Entity.String(), b.Entity.String()) })
	return orEmpty(all), err
}

// quotaRows has a last column for the quotas that only Kafka has.
func quotaRows(all ...entityQuotas) [][]string {
	rows := [][]string{{"FOR", "PRODUCE", "CONSUME", ""}}
	for _, q := range all {
		var others []string
		for _, key := range slices.Sorted(maps.Keys(q.Quotas)) {
			if key != produceQuota && key != consumeQuota {
				others = append(others, fmt.Sprintf("%s=%v", key, q.Quotas[key]))
			}
		}
		rows = append(rows, []string{q.Entity.String(), q.rate(produceQuota), q.rate(consumeQuota), strings.Join(others, " ")})
	}
	return rows
}

// alterQuotas sets the quotas, or removes them.
func alterQuotas(cmd *cobra.Command, client *clientOptions, q entityQuotas, remove bool) error {
	var entry kadm.AlterClientQuotaEntry
	for kind, name := range q.Entity {
		entry.Entity = append(entry.Entity, kadm.ClientQuotaEntityComponent{Type: kind, Name: name})
	}
	for key, value := range q.Quotas {
		entry.Ops = append(entry.Ops, kadm.AlterClientQuotaOp{Key: key, Value: value, Remove: remove})
	}
	action := fmt.Sprint("change the quotas for ", q.Entity)
	return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		answers, err := admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{entry})
		err = refusal(action, err, "")
		for _, answer := range answers {
			err = cmp.Or(err, refusal(action, answer.Err, answer.ErrMessage))
		}
		return err
	})
}

func newQuotaListCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the quotas",
		Example: "  broker quota list",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := listQuotas(cmd, client)
			if err != nil {
				return err
			}
			return printReport(cmd, all, func() error { return printTable(cmd, quotaRows(all...)) })
		},
	}
	addJSONFlag(cmd)
	return cmd
}

// byteRate is the value of a flag that takes a size for each second, which may end in "/s".
type byteRate struct{ byteSize }

func (*byteRate) Type() string { return "RATE" }

func (r *byteRate) Set(text string) error { return r.byteSize.Set(strings.TrimSuffix(text, "/s")) }

func newQuotaSetCommand(client *clientOptions) *cobra.Command {
	var flags quotaFlags
	var produce, consume byteRate
	cmd := &cobra.Command{
		Use:   "set",
		Short: "Limit the bytes a second that a user or client id may produce or consume",
		Long: `Limit the bytes a second that a user, a client id, or a user with a client id may produce or consume. The limit holds
on each broker separately, and applies at once. A quota that is not given stays as it is.`,
		Example: "  broker quota set --user alice --produce 1MiB --consume 2MiB\n  broker quota set --default-user --produce 100KiB",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			entity, err := flags.entity()
			if err != nil {
				return err
			}
			q := entityQuotas{Entity: entity, Quotas: map[string]float64{produceQuota: float64(produce.byteSize), consumeQuota: float64(consume.byteSize)}}
			maps.DeleteFunc(q.Quotas, func(_ string, rate float64) bool { return rate == 0 })
			if err := alterQuotas(cmd, client, q, false); err != nil {
				return err
			}
			return printResult(cmd, q, "set %s for %s", plural(len(q.Quotas), "quota"), entity)
		},
	}
	flags.add(cmd, client)
	cmd.Flags().Var(&produce, "produce", "the bytes a second that it may write, such as 1MiB")
	cmd.Flags().Var(&consume, "consume", "the bytes a second that it may read")
	cmd.MarkFlagsOneRequired("produce", "consume")
	return cmd
}

func newQuotaDeleteCommand(client *clientOptions) *cobra.Command {
	var flags quotaFlags
	var only string
	cmd := &cobra.Command{
		Use:     "delete",
		Short:   "Delete the quotas of a user or client id",
		Long:    "Delete the quotas that were set with the same flags. A default quota may apply in their place.",
		Example: "  broker quota delete --user alice\n  broker quota delete --default-user --only produce",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			entity, err := flags.entity()
			if err != nil {
				return err
			}
			return deleteQuotas(cmd, client, entity, map[string]string{"produce": produceQuota, "consume": consumeQuota}[only])
		},
	}
	flags.add(cmd, client)
	addChoiceFlag(cmd, &only, "only", "delete this quota only", "produce", "consume")
	addYesFlag(cmd)
	return cmd
}

// deleteQuotas deletes all of an entity's if only is empty.
func deleteQuotas(cmd *cobra.Command, client *clientOptions, entity quotaEntity, only string) error {
	all, err := listQuotas(cmd, client)
	if err != nil {
		return err
	}
	var q entityQuotas
	if at := slices.IndexFunc(all, func(q entityQuotas) bool { return q.Entity.String() == entity.String() }); at >= 0 {
		q = all[at]
	}
	if maps.DeleteFunc(q.Quotas, func(key string, _ float64) bool { return only != "" && key != only }); len(q.Quotas) == 0 {
		return fmt.Errorf(`there is no such quota for %s; see "broker quota list"`, entity)
	}
	what := fmt.Sprintf("%s for %s", plural(len(q.Quotas), "quota"), entity)
	if err := printPreview(cmd, quotaRows(q)); err != nil {
		return err
	}
	if err := confirm(cmd, "delete %s", what); err != nil {
		return err
	}
	if err := alterQuotas(cmd, client, q, true); err != nil {
		return err
	}
	return printResult(cmd, q, "deleted %s", what)
}
