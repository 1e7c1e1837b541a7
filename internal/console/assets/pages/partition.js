// One partition, drawn as its segments. The tables say all that the drawing does.

import { sentence } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { bytes, count, name, plural, time } from '../lib/format.js';
import { groupAddress, topicAddress } from '../lib/route.js';
import { strip } from '../lib/strip.js';
import { badge, card, dash, heading, muted, notice, pager, problems, stats, table } from '../lib/widgets.js';
import { leader, replicas } from './topic.js';

const maxDrawnGroups = 6;

const bandNames = {
  removed: 'Removed',
  detached: 'Detached',
  cut: 'To be cut',
  held: 'Held back from the cut',
  uncommitted: 'Not yet committed',
  damaged: 'Damaged',
  lost: 'Lost to damage',
};

export function partition(route) {
  const [, topic, , index] = route.parts;
  const browse = (query) => topicAddress(topic, '/records', { partition: index, ...query });
  return {
    title: `${name(topic)}-${name(index)}`,
    section: 'topics',
    everyMs: 3000,
    head: () => heading([['Topics', '#/topics'], [name(topic), topicAddress(topic)]], `Partition ${name(index)}`, h('a', { class: 'button end', href: browse() }, 'Browse records')),
    load: (get) => get('segments', { topic, partition: index, page: route.query.page }),
    body(log) {
      const total = log.runs.reduce((sum, run) => sum + run.segments, 0);
      const [above, groups, bands] = [marksOf(log), groupMarks(log), bandsOf(log)];
      const below = groups.slice(0, maxDrawnGroups);
      [...above, ...below].forEach((mark, i) => (mark.pin = i + 1));
      const description = `${plural(total, 'segment')} from offset ${count(log.kept)} to ${count(log.end)}. The tables below give the details.`;
      const { drawing, numbered } = strip({ runs: log.runs, bands, above, below, width: drawingWidth(), description });
      return [
        problems(log.problems),
        log.cut?.error && notice('warning', `The cut cannot be planned. ${sentence(log.cut.error)}`),
        stats(['Leader', [leader(log.placement), muted(` epoch ${log.placement.leader_epoch}`)]], log.placement.replicas.length > 1 && ['Replicas', replicas(log.placement)],
          ['Offsets', count(BigInt(log.high_watermark) - BigInt(log.start))], ['Segments', count(total)],
          ['Size', bytes(log.runs.reduce((sum, run) => sum + run.bytes, 0))]),
        card('Log', key(bands, total > log.runs.length), h('div', { class: 'drawing' }, drawing)),
        positions(route, log, [...above, ...groups], numbered, browse),
        bands.length > 0 && rangesOf(route, log, bands),
        segments(route, log, total, browse),
      ];
    },
  };
}

function drawingWidth() {
  const main = document.getElementById('main');
  const style = getComputedStyle(main);
  return main.clientWidth - 2 * (parseFloat(style.paddingLeft) + parseFloat(style.getPropertyValue('--pad')) + 1);
}

const byOffset = (a, b) => Number(a.offset - b.offset);

function marksOf(log) {
  const { cut } = log;
  const blocked = cut && cut.approved !== cut.proposed;
  return [
    ['Start', 'plain', log.start, 'The first offset that can be read'],
    cut && cut.approved !== cut.from && ['Planned cut', 'danger', cut.approved, `Retention would now remove ${bytes(cut.bytes)} before this`],
    blocked && ['Cut without holds', 'warning', cut.proposed, `${bytes(cut.held_bytes)} before this are held by ${name((cut.blockers ?? []).join(', '), 500)}`],
    ['Recovery point', 'third', log.recovery_point, 'Recovery after a crash begins here'],
    ['Last stable', 'fourth', log.last_stable, log.last_stable === log.high_watermark ? 'No transaction is open' : 'An open transaction stops read_committed here'],
    ['High watermark', 'first', log.high_watermark, 'Consumers can read up to here'],
    log.end !== log.high_watermark && ['End', 'plain', log.end, 'The offset that the next record gets'],
  ].filter(Boolean).map(([label, tone, offset, meaning]) => ({ key: label, label, tone, offset: BigInt(offset), meaning })).sort(byOffset);
}

function groupMarks(log) {
  return log.groups.map((group) => {
    const [offset, start] = [BigInt(group.offset), BigInt(log.start)];
    const passed = offset < start ? `; the start has passed it by ${count(start - offset)}` : '';
    return {
      key: `group ${group.escaped}`, label: name(group.id, 24), tone: 'second', offset,
      link: h('a', { href: groupAddress(group.escaped) }, name(group.id)), meaning: `A group with a lag of ${count(group.lag)}${passed}`,
    };
  });
}

function bandsOf(log) {
  const { cut } = log;
  return [
    ['removed', log.runs[0].base, log.kept, 'Their space is freed with the rest of their segment'],
    ['detached', log.kept, log.start, 'Hidden from readers until they are attached or purged'],
    cut && ['cut', cut.from, cut.approved, 'Too old or too many, so the next round of retention removes them'],
    cut && ['held', cut.approved, cut.proposed, 'Due for removal, but somebody still needs them'],
    ['uncommitted', log.high_watermark, log.end, 'Waiting for the disk or for followers'],
    ...log.damage.map(({ first, next, lost }) => (lost ? ['lost', first, next, 'No replica has these records'] : ['damaged', first, next, 'Waiting to be restored from another replica'])),
  ].filter(Boolean).map(([kind, from, until, meaning]) => ({ kind, from: BigInt(from), until: BigInt(until), meaning })).filter(({ from, until }) => from < until);
}

const swatch = (kind, label) => h('span', { class: `swatch ${kind}` }, label);

function key(bands, joined) {
  const kinds = [...new Set(bands.map((band) => band.kind))];
  return h('div', { class: 'key' }, swatch('sealed', joined ? 'Sealed segments, several to a block' : 'Sealed'), swatch('active', 'Active'), kinds.map((kind) => swatch(kind, bandNames[kind])));
}

function positions(route, log, marks, numbered, browse) {
  const drawn = log.group_count > maxDrawnGroups && muted(`Of ${count(log.group_count)} groups, the ${maxDrawnGroups} furthest behind are drawn`,
    log.groups.length < log.group_count && ` and ${log.groups.length} listed`);
  const pin = (mark) => h('span', { class: `pin ${mark.tone}${numbered && mark.pin ? ' numbered' : ''}` }, numbered && mark.pin);
  return card('Positions', drawn, table('Positions', route, [
    { label: 'Position', wide: true, cell: (mark) => h('span', { class: 'pinned' }, pin(mark), mark.link ?? mark.label) },
    { label: 'Offset', number: true, cell: (mark) => h('a', { class: 'plain', href: browse({ from: 'offset', offset: mark.offset }) }, count(mark.offset)) },
    { label: 'Meaning', wide: true, optional: true, cell: (mark) => muted(mark.meaning) },
  ], marks, (mark) => mark.key));
}

function rangesOf(route, log, bands) {
  const more = log.damage_count > log.damage.length && muted(`The first ${log.damage.length} of ${count(log.damage_count)} damaged ranges`);
  return card('Ranges', more, table('Ranges', route, [
    { label: 'Range', wide: true, cell: (band) => swatch(band.kind, bandNames[band.kind]) },
    { label: 'First', number: true, cell: (band) => count(band.from) },
    { label: 'Last', number: true, cell: (band) => count(band.until - 1n) },
    { label: 'Meaning', wide: true, optional: true, cell: (band) => muted(band.meaning) },
  ], bands, (band) => `${band.kind} ${band.from}`));
}

function segments(route, log, total, browse) {
  function stateOf(segment) {
    if (segment.suspect) return badge('danger', 'Suspect');
    if (segment.base === log.runs.at(-1).base) return badge('info', 'Active');
    return BigInt(segment.next) <= BigInt(log.start) ? badge('warning', 'Detached') : muted('Sealed');
  }
  return card('Segments', muted('Newest first'), table('Segments', route, [
    { label: 'Base offset', cell: (s) => h('a', { class: 'plain', href: browse({ from: 'offset', offset: s.base }) }, count(s.base)) },
    { label: 'State', cell: stateOf },
    { label: 'Latest timestamp', optional: true, cell: (s) => (s.max_timestamp ? time(s.max_timestamp) : dash()) },
    { label: 'Offsets', number: true, optional: true, cell: (s) => count(BigInt(s.next) - BigInt(s.base)) },
    { label: 'Size', number: true, cell: (s) => bytes(s.bytes) },
  ], log.listed, (s) => s.base), pager(route, { total, page: log.page + 1, per_page: log.per_page }));
}
