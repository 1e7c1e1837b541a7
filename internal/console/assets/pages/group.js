// One group: its offsets, or its members.

import { queryOf } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, name, ranges, shorten } from '../lib/format.js';
import { groupAddress, topicAddress } from '../lib/route.js';
import { atLeast, badge, card, dash, empty, heading, meter, muted, pager, stats, table, tabs } from '../lib/widgets.js';
import { groupState } from './groups.js';

export function group(route) {
  const [id, escaped, { sort, page }] = [name(route.parts[1]), route.escaped[1].replace(/[&+;#]/g, encodeURIComponent), route.query];
  const showsMembers = route.parts.length > 2;
  return {
    title: id,
    section: 'groups',
    everyMs: 3000,
    head: () => [
      heading([['Groups', '#/groups']], id),
      tabs(showsMembers ? 'Members' : 'Offsets', [['Offsets', groupAddress(escaped)], ['Members', groupAddress(escaped, '/members')]]),
    ],
    load: (get) => get(showsMembers ? 'group-members' : 'group-offsets', `group=${escaped}&${queryOf({ sort, page })}`),
    body: (data) => [summary(data.group), card('', null, (showsMembers ? members : offsets)(route, data.rows), pager(route, data))],
  };
}

function summary(g) {
  const protocol = g.protocol_type && g.protocol_type !== 'consumer' && muted(` ${name(g.protocol_type, 30)}`);
  return stats(['State', groupState(g)], ['Lag', atLeast(g.partial, count(g.lag))], ['Members', count(g.members)], ['Type', [g.type, protocol]],
    ['Assignor', g.assignor ? name(g.assignor, 30) : dash()]);
}

function offsets(route, rows) {
  if (rows.length === 0) return empty('No offsets', h('p', {}, 'The group has committed none in a topic that you may describe.'));
  const worst = Math.max(...rows.map((row) => Number(row.lag)));
  function committed(row) {
    if (row.committed === null) return dash('Nothing has been committed');
    const href = topicAddress(row.topic, '/records', { partition: row.partition, from: 'offset', offset: row.committed });
    const passed = !row.error && BigInt(row.committed) < BigInt(row.start);
    return [passed && [badge('danger', 'Before the start', 'Records were removed before the group had read them'), ' '], h('a', { class: 'plain', href }, count(row.committed))];
  }
  return table('Offsets', route, [
    { label: 'Partition', sort: 'topic', wide: true, cell: (row) => h('a', { class: 'name', href: topicAddress(row.topic, `/partitions/${row.partition}`) }, `${row.topic}-${row.partition}`) },
    { label: 'Client', wide: true, optional: true, cell: (row) => (row.client === null ? dash('No member has it') : name(row.client, 80)) },
    { label: 'Committed', number: true, optional: true, cell: committed },
    { label: 'High watermark', number: true, optional: true, cell: (row) => (row.error ? dash(row.error) : count(row.high_watermark)) },
    { label: 'Lag', sort: 'lag', number: true, cell: (row) => [row.error || row.committed === null ? dash(row.error) : count(row.lag), meter(Number(row.lag) / worst, 'first')] },
  ], rows, (row) => `${row.topic} ${row.partition}`);
}

function members(route, rows) {
  if (rows.length === 0) return empty('No members', h('p', {}, 'No consumer is in the group now. Its offsets are kept until they expire.'));
  const assigned = (member) => Object.entries(member.assigned).map(([topic, indexes]) =>
    h('p', {}, h('a', { href: topicAddress(topic) }, name(topic)), ' ', shorten(ranges(indexes ?? []), 500)));
  return table('Members', route, [
    { label: 'Client', wide: true, cell: (m) => [h('span', { class: 'name' }, name(m.client_id, 80)), ' ', m.instance_id && badge('neutral', name(m.instance_id, 40), 'Instance id'), h('p', { class: 'doc' }, name(m.id))] },
    { label: 'Host', optional: true, cell: (m) => h('code', {}, name(m.host.replace(/^\//, ''))) },
    { label: 'Partitions', wide: true, cell: (m) => (assigned(m).length > 0 ? assigned(m) : dash()) },
  ], rows, (m) => m.id);
}
