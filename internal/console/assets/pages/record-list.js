// A table of records, each of which opens to show all of itself.

import { asHex, asJSON, asText, decode, hexDump } from '../lib/decode.js';
import { h } from '../lib/dom.js';
import { bytes, count, plural, shorten, time, visible } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { topicAddress } from '../lib/route.js';
import { badge, copyButton, muted, notice } from '../lib/widgets.js';

const previewLength = 300;
const maxHexBytes = 64 * 1024;

const outcomes = {
  committed: ['good', 'Its transaction has committed.'],
  aborted: ['danger', 'Its transaction was aborted, so a consumer with read_committed never gets it.'],
  unstable: ['warning', 'It is in a transaction beyond the last stable offset, and may turn out to be aborted.'],
};

const idOf = (record) => `${record.partition}-${record.offset}`;

// Pages are drawn again and again, and an excerpt is decoded once.
const decodings = new WeakMap();

function decoded(excerpt) {
  if (!decodings.has(excerpt)) decodings.set(excerpt, decode(excerpt));
  return decodings.get(excerpt);
}

const isCut = (excerpt) => excerpt !== null && decoded(excerpt).cut;

const absent = (excerpt) => (excerpt === null || excerpt.size === 0) && h('span', { class: 'absent' }, excerpt === null ? 'null' : 'empty');

function inline(excerpt, length) {
  if (absent(excerpt)) return absent(excerpt);
  const { text, bytes: data, cut } = decoded(excerpt);
  if (text !== undefined) return shorten(visible(text.slice(0, length + 1)) + (cut ? '…' : ''), length);
  return [h('span', { class: 'absent' }, 'hex'), ' ', shorten(asHex(data.subarray(0, length)) + (cut ? '…' : ''), length)];
}

export class RecordList {
  // opened has, for each open record, the format of its key and value, and more of the record if it was cut.
  #opened = new Map();

  constructor(topic, redraw) {
    Object.assign(this, { topic, redraw });
  }

  // show opens a record that the broker has no more of.
  show(record) {
    if (record) this.#opened.set(idOf(record), { whole: record, formats: {} });
  }

  async #toggle(record) {
    if (this.#opened.delete(idOf(record))) return this.redraw();
    const { key, value, headers = [], header_count: headerCount } = record;
    const view = { formats: {}, loading: [key, value, ...headers.map((header) => header.value)].some(isCut) || headers.length < headerCount };
    this.#opened.set(idOf(record), view);
    this.onOpen?.();
    this.redraw();
    if (!view.loading) return;
    try {
      view.whole = (await this.get('records', { topic: this.topic, ...linkTo(record) })).records[0];
    } catch (error) {
      view.error = error;
    }
    view.loading = false;
    this.redraw();
  }

  table(records) {
    const columns = [['Offset', 'offset'], ['Partition', 'partition optional'], ['Timestamp', 'timestamp optional'], ['Key', 'record-key optional'], ['Value', 'value'], ['Size', 'size number optional']];
    return h('div', { class: 'scroller' }, h('table', { class: 'records', 'aria-label': 'Records' },
      h('thead', {}, h('tr', {}, columns.map(([label, kind]) => h('th', { scope: 'col', class: kind }, label)))),
      records.map((record) => this.#rows(record))));
  }

  #rows(record) {
    const view = this.#opened.get(idOf(record));
    const { transaction } = record;
    const onclick = () => getSelection().isCollapsed && this.#toggle(record);
    const open = (event) => (event.stopPropagation(), this.#toggle(record));
    return h('tbody', { 'data-key': idOf(record), class: `${transaction ?? 'plain'}${view ? ' open' : ''}` },
      h('tr', { class: 'record', onclick },
        h('td', { class: 'offset' }, h('button', { class: 'opener', 'aria-expanded': String(Boolean(view)), 'aria-label': `Offset ${record.offset} of partition ${record.partition}`, onclick: open },
          icon('right'), count(record.offset))),
        h('td', { class: 'optional' }, String(record.partition)),
        h('td', { class: 'optional muted' }, time(record.timestamp)),
        h('td', { class: 'record-key preview optional' }, inline(record.key, previewLength)),
        h('td', { class: 'value preview' }, transaction && transaction !== 'committed' && [badge(outcomes[transaction][0], transaction), ' '], inline(record.value, previewLength)),
        h('td', { class: 'number optional muted' }, record.value && bytes(record.value.size))),
      view && h('tr', { class: 'detail' }, h('td', { colspan: narrow() ? 2 : 6 }, this.#detail(view.whole ?? record, view))));
  }

  #detail(record, view) {
    const facts = [`Partition ${record.partition}`, `${time(record.timestamp)} (${record.timestamp})`, record.compression === 'none' ? 'not compressed' : record.compression];
    const [tone, outcome] = outcomes[record.transaction] ?? [];
    return h('div', { class: 'record-detail' },
      view.error && notice('warning', `The rest of the record could not be read. ${view.error.message}`),
      outcome && tone !== 'good' && notice(tone, outcome),
      this.#part('Value', record.value, view),
      h('div', { class: 'aside' }, this.#part('Key', record.key, view), headersOf(record),
        h('p', { class: 'muted' }, facts.join(' · '), tone === 'good' && ' · committed transaction', ' · ', h('a', { href: topicAddress(this.topic, '/records', linkTo(record)) }, 'Link to this record'))));
  }

  #part(label, excerpt, view) {
    const title = h('h3', {}, label);
    if (absent(excerpt)) return h('section', { class: 'part' }, h('header', {}, title), h('p', {}, absent(excerpt)));
    const content = decoded(excerpt);
    const json = (content.json ??= asJSON(content) ?? false);
    const format = view.formats[label] ?? (json ? 'JSON' : content.text === undefined ? 'Hex' : 'Text');
    const shown = format === 'Hex' ? content.bytes.subarray(0, maxHexBytes) : content.bytes;
    const choose = (each) => () => ((view.formats[label] = each), this.redraw());
    const render = {
      JSON: () => (json || [['', asText(content)]]).map(([kind, piece]) => (kind ? h('span', { class: `json-${kind}` }, piece) : piece)),
      Text: () => asText(content),
      Hex: () => hexDump(shown, narrow() || label === 'Key' ? 8 : 16),
    };
    const copied = format === 'Hex' || content.text === undefined ? () => asHex(content.bytes) : () => content.text;
    return h('section', { class: 'part' },
      h('header', {}, title, h('span', { class: 'muted grows' }, bytes(content.size)),
        h('div', { class: 'choices', role: 'group', 'aria-label': `Format of the ${label.toLowerCase()}` }, Object.keys(render).map((each) =>
          h('button', { 'aria-pressed': String(each === format), disabled: each === 'JSON' && !json, onclick: choose(each) }, each))),
        !content.cut && copyButton(copied, `the ${label.toLowerCase()}`)),
      h('pre', { class: format.toLowerCase(), tabindex: 0, role: 'group', 'aria-label': label }, render[format]()),
      shown.length < content.size && h('p', { class: 'cut-note' }, view.loading ? 'Reading the rest…' : `Only the first ${bytes(shown.length)} of ${bytes(content.size)} are shown.`));
  }
}

const narrow = () => matchMedia('(max-width: 760px)').matches;

const linkTo = ({ partition, offset }) => ({ partition, from: 'record', offset });

function headersOf({ headers = [], header_count: total }) {
  return h('section', { class: 'part' },
    h('header', {}, h('h3', {}, 'Headers'), muted(total > 0 ? count(total) : 'none')),
    total > 0 && h('dl', { class: 'headers' }, headers.map(({ key, value }) => [h('dt', {}, inline(key, previewLength)), h('dd', {}, inline(value, 2000))])),
    headers.length < total && h('p', { class: 'cut-note' }, `Only the first ${plural(headers.length, 'header')} of ${count(total)} are shown.`));
}
