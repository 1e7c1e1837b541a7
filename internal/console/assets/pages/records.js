// The record browser: a page from some position, or a live tail.

import { sentence } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, plural, ranges, shorten, time } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { card, empty, notice, step } from '../lib/widgets.js';
import { RecordList } from './record-list.js';
import { seekForm } from './record-seek.js';
import { topicPage } from './topic.js';

const maxLiveRecords = 200;
// A tail asks more often while records are coming.
const busyMs = 300;
const calmMs = 1000;

export function records(route, redraw) {
  const topic = route.parts[1];
  const list = new RecordList(topic, redraw);
  const form = seekForm(route, redraw);
  const source = route.query.from === 'live' ? tail(route, topic, list, redraw) : onePage(route, topic, list);
  return {
    ...topicPage(route, 'Records', form),
    get everyMs() {
      return source.waitMs?.();
    },
    load(get) {
      list.get = get;
      return source.load(get);
    },
    body: (data) => [
      Object.entries(data.failures).map(([why, indexes]) => notice('warning', `Partition${indexes.length > 1 ? 's' : ''} ${shorten(ranges(indexes), 100)}: ${sentence(why)}`)),
      card('', null, source.body(data)),
    ],
  };
}

function onePage(route, topic, list) {
  const { from = 'newest', filter, cursor } = route.query;
  return {
    async load(get) {
      const data = await get('records', { ...route.query, topic });
      if (from === 'record') list.show(data.records[0]);
      return data;
    },
    body(data) {
      const more = data.left !== '0' || Object.keys(data.failures).length > 0;
      const status = [
        plural(data.records.length, 'record'),
        filter && `${count(data.scanned)} scanned`,
        from !== 'record' && (more ? `${plural(data.left, 'offset')} to go` : 'no more'),
      ];
      return [
        data.records.length > 0 ? list.table(data.records) : nothing(route.query, more),
        (data.records.length > 0 || more || cursor || filter) && h('nav', { class: 'pager', 'aria-label': 'Pages' },
          h('span', { role: 'status' }, status.filter(Boolean).join(' · ')),
          from !== 'record' && [
            step('First page', route.with({ cursor: '' }), Boolean(cursor)),
            step(filter ? 'Keep searching' : from === 'newest' ? 'Older' : 'Newer', route.with({ cursor: data.next }), more),
          ]),
      ];
    },
  };
}

function nothing({ from, filter, time: ms }, more) {
  const [title, text] =
    more ? ['Nothing so far', 'Each search reads a limited amount. It can go on from where this one stopped.']
    : filter ? ['No record matches', 'The filter is looked for in keys, values and headers.']
    : from === 'record' ? ['No record at this offset', 'It has been removed, has yet to be written, or is the marker of a transaction.']
    : from === 'time' ? ['No records', `None is from ${time(ms ?? 0)} or later.`]
    : ['No records', 'There are none to read here.'];
  return empty(title, h('p', {}, text));
}

// tail takes the newest records, again and again. What it has no room for it passes over, and says so.
function tail(route, topic, list, redraw) {
  let data, busy = false, paused = false, passed = 0n;
  function toggle() {
    paused = !paused;
    redraw();
  }
  list.onOpen = () => (paused = true);
  return {
    waitMs: () => (busy && !paused ? busyMs : calmMs),
    async load(get) {
      if (paused) return data;
      const news = await get('records', { ...route.query, topic, cursor: data?.next });
      if (paused) return data; // The cursor stays, so these come again.
      busy = news.records.length > 0;
      if (data) passed += BigInt(news.left);
      data = { ...news, records: [...news.records, ...(data?.records ?? [])].slice(0, maxLiveRecords) };
      return data;
    },
    body: ({ records: shown }) => [
      h('header', {},
        h('span', { class: paused ? 'live paused' : 'live', role: 'status' }, paused ? 'Paused' : 'Live'),
        h('span', { class: 'muted grows' }, `The newest ${plural(shown.length, 'record')}`, passed > 0n && ` · ${plural(passed, 'offset')} passed over to keep up`),
        h('button', { class: 'button small', onclick: toggle }, icon(paused ? 'play' : 'pause'), paused ? 'Resume' : 'Pause')),
      shown.length > 0 ? list.table(shown) : empty('Waiting for records', h('p', {}, 'They appear here as they are committed.')),
    ],
  };
}
