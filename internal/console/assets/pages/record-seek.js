// The form that says which records to show.

import { h } from '../lib/dom.js';
import { time } from '../lib/format.js';
import { go, topicAddress } from '../lib/route.js';
import { checkbox } from '../lib/widgets.js';

const starts = { newest: 'Newest', oldest: 'Oldest', offset: 'Offset', time: 'Time', live: 'Live tail' };
const hourMs = 3_600_000;

const field = (label, control) => h('label', { class: 'field', 'data-key': label }, h('span', {}, label), control);

const input = (name, value, attributes) => h('input', { name, value, 'data-state': value, autocomplete: 'off', ...attributes });

function select(name, chosen, options, onchange) {
  return h('select', { name, 'data-state': `${chosen} ${options.length}`, onchange }, options.map(([value, label]) => h('option', { value, selected: value === chosen }, label)));
}

// Until the topic's size is known, the form knows only of what the address has chosen.
function partitionFields({ partition = '', first = '' }, size, submit) {
  const { partitions = 0, window = 1 } = size ?? {};
  if (partitions <= window) {
    const indexes = size ? Array.from({ length: partitions }, (_, i) => String(i)) : [partition].filter(Boolean);
    return field('Partition', select('partition', partition, [['', 'All'], ...indexes.map((i) => [i, i])], submit));
  }
  const windows = Array.from({ length: Math.ceil(partitions / window) }, (_, i) => [i ? String(i * window) : '', `${i * window}–${Math.min((i + 1) * window, partitions) - 1}`]);
  return [
    field('Partitions', select('first', first, windows, submit)),
    field('Or only', input('partition', partition, { inputmode: 'numeric', pattern: '\\d+', size: 6, placeholder: 'Partition' })),
  ];
}

export function seekForm(route, redraw) {
  const { query } = route;
  let from = query.from === 'record' ? 'offset' : query.from ?? 'newest';
  let size;
  const since = time(query.time ?? Date.now() - hourMs).slice(0, 19).replace(' ', 'T');

  function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    values.time &&= Math.max(new Date(values.time).getTime(), 0);
    values.offset &&= values.offset.replace(/[, ]/g, '');
    go(topicAddress(route.parts[1], '/records', values));
  }
  const submit = ({ target }) => target.form.checkValidity() && target.form.requestSubmit();
  function choose(event) {
    from = event.target.value;
    redraw();
    if (from !== 'offset' && from !== 'time') submit(event);
  }

  return (data) => {
    size = data ?? size;
    return h('form', { class: 'seek', 'aria-label': 'Records to show', onsubmit },
      partitionFields(query, size, submit),
      field('Start at', select('from', from, Object.entries(starts), choose)),
      from === 'offset' && field('Offset', input('offset', query.offset ?? '', { inputmode: 'numeric', pattern: '[\\d, ]+', title: 'A whole number', required: true })),
      from === 'time' && field('Local time', input('time', since, { type: 'datetime-local', step: 1, required: true })),
      field('Filter', input('filter', query.filter ?? '', { type: 'search', maxlength: 256, spellcheck: 'false', placeholder: 'Text in a key, value or header' })),
      checkbox('Committed only', Boolean(query.committed), { name: 'committed', value: 1, onchange: submit }),
      h('button', { class: 'button primary' }, 'Show'));
  };
}
