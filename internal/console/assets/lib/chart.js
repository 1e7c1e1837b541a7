// A chart of samples over time. It scales with its box, so it measures nothing.

import { h, svg } from './dom.js';
import { clock } from './format.js';

const minSpanMs = 60_000;

// ceiling rounds up to a figure whose half is round too.
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const scale = 10 ** Math.floor(Math.log10(value / unit));
  const top = [1, 2, 3, 4, 6, 8, 10].find((n) => n * scale * unit >= value) * scale;
  return (top === 1000 ? base : top) * unit;
}

// runsOf splits a line where it has no value.
function runsOf(points) {
  const runs = [[]];
  for (const point of points) {
    if (point) runs.at(-1).push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

function line({ tone, value, filled, dashed }, samples, x, y) {
  const runs = runsOf(samples.map((sample) => value(sample) != null && [x(sample).toFixed(2), y(value(sample)).toFixed(2)]));
  return svg('g', { class: tone },
    filled && svg('path', { class: 'area', d: runs.map((run) => `M${run[0][0]},100L${run.join('L')}V100Z`).join('') }),
    svg('path', { class: dashed ? 'line dashed' : 'line', d: runs.map((run) => `M${run.join('L')}h0`).join('') }));
}

// chart takes series that each have a label, a tone and a value(sample), which may be null. Its axis reaches at least
// floor. pointed is the time that is being looked at, if any, and point(time) changes that for all charts.
export function chart({ title, note, series, format, floor, base = 1000, samples, pointed, point }) {
  const end = samples.at(-1)?.time_ms ?? Date.now();
  const spanMs = Math.max(end - (samples[0]?.time_ms ?? end), minSpanMs);
  const top = ceiling(Math.max(floor, ...series.flatMap(({ value }) => samples.map((sample) => value(sample) ?? 0))), base);
  const x = (sample) => 100 - (100 * (end - sample.time_ms)) / spanMs;
  const y = (value) => 100 - (100 * value) / top;
  const nearest = (ms) => samples.reduce((best, sample) => (Math.abs(sample.time_ms - ms) < Math.abs(best.time_ms - ms) ? sample : best), samples[0]);
  const shown = nearest(pointed ?? end);
  const figure = ({ value }) => (shown && value(shown) != null ? format(value(shown)) : '–');

  function onpointermove({ currentTarget, clientX }) {
    const box = currentTarget.getBoundingClientRect();
    point(end - (spanMs * (box.right - clientX)) / box.width);
  }
  function onkeydown(event) {
    const at = samples.indexOf(shown);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: samples.length - 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    if (samples[to]) point(samples[to].time_ms);
  }
  const release = () => pointed !== undefined && setTimeout(point); // A blur may come in the middle of a patch.
  const label = `${title}${shown ? ` at ${clock(shown.time_ms)}` : ''}: ${series.map((s) => `${s.label} ${figure(s)}`).join(', ')}. Arrow keys move through time.`;

  return h('section', { class: 'chart card', 'data-key': title },
    h('header', {}, h('h2', {}, title), h('span', { class: 'muted' }, pointed !== undefined && shown ? clock(shown.time_ms) : note)),
    h('dl', { class: 'legend' }, series.map((s) => h('div', { class: s.tone }, h('dt', {}, s.label), h('dd', {}, figure(s))))),
    svg('svg', { class: 'plot', role: 'img', tabindex: 0, 'aria-label': label, onpointermove, onkeydown, onpointerleave: release, onblur: release },
      [0, 50, 100].map((at) => svg('line', { class: 'grid', x2: '100%', y1: `${at}%`, y2: `${at}%` })),
      svg('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' }, series.map((s) => line(s, samples, x, y))),
      [0, 50].map((at) => svg('text', { x: -8, y: `${at}%`, dy: 4, 'text-anchor': 'end' }, format(top * (1 - at / 100)))),
      svg('text', { x: -8, y: '100%', dy: 4, 'text-anchor': 'end' }, '0'),
      [['start', 0], ['middle', 50], ['end', 100]].map(([anchor, at]) =>
        svg('text', { x: `${at}%`, y: '100%', dy: 18, 'text-anchor': anchor }, clock(end - spanMs * (1 - at / 100)))),
      !shown && svg('text', { x: '50%', y: '30%', 'text-anchor': 'middle' }, 'Waiting for the first sample'),
      pointed !== undefined && shown && svg('line', { class: 'crosshair', x1: `${x(shown)}%`, x2: `${x(shown)}%`, y2: '100%' })));
}
