import { h } from '../lib/dom.js';
import { bytes, count, name, plural } from '../lib/format.js';
import { go, topicAddress } from '../lib/route.js';
import { atLeast, badge, card, checkbox, empty, heading, health, meter, muted, pager, searchBox, table } from '../lib/widgets.js';

export function topics(route) {
  const { search, sort, page, internal } = route.query;
  const onchange = ({ target }) => go(route.with({ internal: target.checked ? 1 : '', page: '' }));
  return {
    title: 'Topics',
    section: 'topics',
    everyMs: 5000,
    head: (data) => [
      heading([], 'Topics', data && muted(plural(data.total, 'topic'))),
      h('div', { class: 'toolbar' }, searchBox(route, 'Search topics'), checkbox('Show internal topics', Boolean(internal), { onchange })),
    ],
    load: (get) => get('topics', { search, sort, page, internal }),
    body: (data) => card('', null, data.total > 0 ? [list(route, data.rows), pager(route, data)] : nothing(search)),
  };
}

function nothing(search) {
  if (search) return empty('No topic matches', h('p', {}, `None has “${name(search, 60)}” in its name.`));
  return empty('No topics', h('p', {}, 'There are none that you may describe. To create one:'), h('code', { class: 'command' }, 'broker topic create orders'));
}

function list(route, rows) {
  const largest = Math.max(...rows.map((topic) => topic.bytes));
  return table('Topics', route, [
    { label: 'Name', sort: 'name', wide: true, cell: (t) => [h('a', { class: 'name', href: topicAddress(t.name) }, t.name), ' ', t.internal && badge('neutral', 'internal')] },
    { label: 'Partitions', sort: 'partitions', number: true, optional: true, cell: (t) => count(t.partitions) },
    { label: 'Replicas', sort: 'replicas', number: true, optional: true, cell: (t) => count(t.replicas) },
    { label: 'Offsets', sort: 'offsets', number: true, optional: true, cell: (t) => atLeast(t.unmeasured, count(t.offsets)) },
    { label: 'Size', sort: 'bytes', number: true, cell: (t) => [atLeast(t.unmeasured, bytes(t.bytes)), meter(t.bytes / largest)] },
    { label: 'Health', cell: health },
  ], rows, (t) => t.name);
}
