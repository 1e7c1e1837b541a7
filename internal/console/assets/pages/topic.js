// A topic's partitions and settings, and what all its pages share.

import { h } from '../lib/dom.js';
import { bytes, count, duration, name } from '../lib/format.js';
import { topicAddress } from '../lib/route.js';
import { atLeast, badge, card, dash, empty, heading, health, meter, muted, pager, searchBox, stats, table, tabs } from '../lib/widgets.js';

const views = { Partitions: '', Records: '/records', Groups: '/groups', Settings: '/settings' };

export function topicPage(route, view, toolbar = () => null) {
  const topic = route.parts[1];
  return {
    title: `${view} · ${name(topic)}`,
    section: 'topics',
    head: (data) => [
      heading([['Topics', '#/topics']], name(topic)),
      tabs(view, Object.entries(views).map(([label, rest]) => [label, topicAddress(topic, rest)])),
      toolbar(data),
    ],
  };
}

export const leader = (p) => (p.leader < 0 ? badge('danger', 'none') : `Broker ${p.leader}`);

export function replicas({ replicas: all, in_sync: inSync = [] }) {
  return h('span', { class: 'replicas' }, all.map((node) => (inSync.includes(node) ? badge('neutral', String(node), 'In sync') : badge('warning', `${node} out of sync`))));
}

export function partitions(route) {
  const [topic, { sort, page }] = [route.parts[1], route.query];
  return {
    ...topicPage(route, 'Partitions'),
    everyMs: 3000,
    load: (get) => get('partitions', { topic, sort, page }),
    body(data) {
      const t = data.topic;
      const largest = Math.max(...data.rows.map((p) => p.bytes));
      const measured = (show) => (p) => (p.error ? dash(p.error) : show(p));
      return [
        stats(['Partitions', count(t.partitions)], ['Replicas', count(t.replicas)], ['Offsets', atLeast(t.unmeasured, count(t.offsets))],
          ['Size', atLeast(t.unmeasured, bytes(t.bytes))], ['Replication', health(t)]),
        card('', null, table('Partitions', route, [
          { label: 'Partition', sort: 'index', cell: (p) => h('a', { class: 'name', href: topicAddress(topic, `/partitions/${p.index}`) }, `Partition ${p.index}`) },
          { label: 'Leader', sort: 'leader', cell: leader },
          { label: 'Replicas', sort: 'missing', optional: true, cell: replicas },
          { label: 'Start', number: true, optional: true, cell: measured((p) => count(p.start)) },
          { label: 'High watermark', number: true, optional: true, cell: measured((p) => count(p.high_watermark)) },
          { label: 'Offsets', sort: 'offsets', number: true, optional: true, cell: measured((p) => count(BigInt(p.high_watermark) - BigInt(p.start))) },
          { label: 'Size', sort: 'bytes', number: true, cell: measured((p) => [bytes(p.bytes), meter(p.bytes / largest)]) },
        ], data.rows, (p) => p.index), pager(route, data)),
      ];
    },
  };
}

// inWords explains a number of milliseconds or bytes.
function inWords({ name: key, value }) {
  if (!/^-?\d+$/.test(value) || !/\.(ms|bytes)$/.test(key)) return '';
  if (value === '-1' || value === '9223372036854775807') return 'no limit';
  return value >= 1000 && (key.endsWith('.ms') ? duration : bytes)(Number(value));
}

export function settings(route) {
  const search = (route.query.search ?? '').trim().toLowerCase();
  const sources = { topic: () => badge('info', 'This topic'), broker: () => badge('neutral', 'Broker'), default: () => muted('Default') };
  const order = (setting) => Object.keys(sources).indexOf(setting.source);
  return {
    ...topicPage(route, 'Settings', () => h('div', { class: 'toolbar' }, searchBox(route, 'Search settings'))),
    everyMs: 10_000,
    load: (get) => get('settings', { topic: route.parts[1] }),
    body(all) {
      const rows = all.filter((setting) => setting.name.includes(search)).toSorted((a, b) => order(a) - order(b));
      return card('', null, rows.length === 0 ? empty('No setting matches') : table('Settings', route, [
        { label: 'Setting', wide: true, cell: (s) => [h('code', { class: 'name' }, s.name), h('p', { class: 'doc' }, s.doc)] },
        { label: 'Value', wide: true, cell: (s) => (s.value ? [h('code', {}, name(s.value, 2000)), h('p', { class: 'doc' }, inWords(s))] : dash()) },
        { label: 'Set by', optional: true, cell: (s) => sources[s.source]() },
      ], rows, (s) => s.name));
    },
  };
}
