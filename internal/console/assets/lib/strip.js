// Draws a log as its segments, along an axis of offsets, with labelled marks above and below.

import { svg } from './dom.js';
import { bytes, count, plural } from './format.js';

const stripHeight = 64;
const leaderHeight = 30;
const lineHeight = 16;
const pinSize = 22;
const labelGap = 18;

const ruler = document.createElement('canvas').getContext('2d');

function textWidth(text) {
  ruler.font = `600 12px ${getComputedStyle(document.body).fontFamily}`;
  // Digits are drawn all of one width.
  return ruler.measureText(text.replace(/\d/g, '0')).width;
}

// spread moves labels apart, and no further than it must. It keeps their order, so their leaders never cross.
function spread(labels, width) {
  const clusters = [];
  for (const label of labels) {
    let cluster = { labels: [label], width: label.width, leftSum: label.x - label.width / 2 };
    for (;;) {
      cluster.left = Math.max(Math.min(cluster.leftSum / cluster.labels.length, width - cluster.width), 0);
      const before = clusters.at(-1);
      if (!before || before.left + before.width <= cluster.left) break;
      clusters.pop();
      cluster = {
        labels: [...before.labels, ...cluster.labels],
        width: before.width + cluster.width,
        leftSum: before.leftSum + cluster.leftSum - before.width * cluster.labels.length,
      };
    }
    clusters.push(cluster);
  }
  for (let { labels: members, left } of clusters) {
    for (const label of members) {
      label.middle = left + label.width / 2;
      left += label.width;
    }
  }
  return labels;
}

// Marks at one offset share a label.
function named(marks, x) {
  return [...Map.groupBy(marks, (mark) => mark.offset)].map(([offset, same]) => {
    const lines = [...same.map(({ label, tone }) => ({ text: label, tone })), { text: count(offset), tone: 'figure' }];
    return { x: x(offset), tone: same[0].tone, lines, height: lines.length * lineHeight + 4, width: Math.max(...lines.map(({ text }) => textWidth(text))) + labelGap };
  });
}

const pinned = (marks, x) => marks.map(({ offset, tone, pin }) => ({ x: x(offset), tone, pin, height: pinSize + 2, width: pinSize + 4 }));

// side draws labels above the strip, which begins at top, if direction is -1, and below it if it is 1.
function side(labels, top, direction) {
  const edge = direction < 0 ? top : top + stripHeight;
  const [bend, tip] = [edge + (direction * leaderHeight) / 2, edge + direction * leaderHeight];
  return labels.map(({ x, middle, tone, lines, pin, height }) => {
    const labelTop = direction < 0 ? tip - height : tip;
    const across = edge - direction * (direction < 0 ? stripHeight : 16);
    return svg('g', { class: `mark ${tone}` },
      svg('path', { d: `M${x},${across}V${edge}C${x},${bend} ${middle},${bend} ${middle},${tip}` }),
      svg('circle', { cx: x, cy: edge, r: 3 }),
      svg('g', { class: 'label' }, pin
        ? [svg('circle', { cx: middle, cy: labelTop + height / 2, r: pinSize / 2 }), svg('text', { class: 'on-pin', x: middle, y: labelTop + height / 2 + 4 }, pin)]
        : lines.map((line, i) => svg('text', { class: line.tone, x: middle, y: labelTop + (i + 1) * lineHeight - 2 }, line.text))));
  });
}

// A block takes the colour of a band that holds all of it.
function block(run, active, bands, x, top) {
  const within = bands.filter(({ from, until }) => from <= BigInt(run.base) && BigInt(run.next) <= until && run.base !== run.next);
  const kinds = [active && 'active', run.suspect && 'suspect', ...within.map(({ kind }) => kind)];
  const [left, right] = [x(run.base), x(run.next)];
  const gap = right - left > 6 ? 2 : 0.5;
  const size = bytes(run.bytes);
  return svg('g', { class: ['run', ...kinds].filter(Boolean).join(' ') },
    svg('title', {}, `${plural(run.segments, 'segment')} from offset ${count(run.base)}, ${size}`),
    svg('rect', { x: left + gap / 2, y: top, width: Math.max(right - left - gap, 1), height: stripHeight, rx: Math.min((right - left) / 4, 4) }),
    right - left > textWidth(size) + 8 && svg('text', { x: (left + right) / 2, y: top + stripHeight / 2 + 4 }, size));
}

function band({ kind, from, until }, x, top) {
  return svg('rect', { class: `band ${kind}`, x: x(from), y: top, width: Math.max(x(until) - x(from), 3), height: stripHeight });
}

// strip takes offsets as BigInts, and marks in order. If their labels do not fit in width, it draws their pins instead.
export function strip({ runs, bands, above, below, width, description }) {
  const [first, last] = [BigInt(runs[0].base), BigInt(runs.at(-1).next)];
  const inset = 4;
  const x = (offset) => inset + (width - 2 * inset) * Math.min(Math.max(Number(BigInt(offset) - first) / Number(last - first || 1n), 0), 1);
  const numbered = [above, below].some((marks) => named(marks, x).reduce((sum, label) => sum + label.width, 0) > width);
  const [upper, lower] = [above, below].map((marks) => spread((numbered ? pinned : named)(marks, x), width));
  const room = (labels) => (labels.length > 0 ? Math.max(...labels.map((label) => label.height)) + leaderHeight : 0) + 2;
  const top = room(upper);
  const drawing = svg('svg', { class: 'strip', role: 'img', 'aria-label': description, width, viewBox: `0 0 ${width} ${top + stripHeight + room(lower)}` },
    svg('pattern', { id: 'hatch', width: 7, height: 7, patternUnits: 'userSpaceOnUse', patternTransform: 'rotate(45)' }, svg('rect', { width: 2.5, height: 7 })),
    svg('rect', { class: 'track', x: inset, y: top, width: width - 2 * inset, height: stripHeight, rx: 4 }),
    first === last && svg('text', { class: 'vacant', x: width / 2, y: top + stripHeight / 2 + 4 }, 'The log is empty'),
    runs.map((run) => block(run, run === runs.at(-1), bands, x, top)),
    bands.map((range) => band(range, x, top)),
    side(upper, top, -1),
    side(lower, top, 1));
  return { drawing, numbered };
}
