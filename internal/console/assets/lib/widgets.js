// The parts that pages are made of.

import { sentence } from './api.js';
import { h, svg } from './dom.js';
import { count } from './format.js';
import { icon } from './icons.js';

const typingMs = 150;
const copiedMs = 1500;

export const muted = (...children) => h('span', { class: 'muted' }, children);

export const dash = (why) => h('span', { class: 'muted', title: why }, '–');

// A tone is good, warning, danger, info or neutral.
export const badge = (tone, text, title) => h('span', { class: `badge ${tone}`, title }, text);

export const notice = (tone, ...children) => h('p', { class: `notice ${tone}` }, icon(tone), h('span', {}, children));

export const problems = (lines = []) => lines.map((line) => notice('warning', sentence(line)));

// heading takes the trail that leads to the page, as pairs of label and address.
export function heading(trail, title, ...beside) {
  return [
    trail.length > 0 && h('nav', { class: 'trail', 'aria-label': 'Breadcrumbs' }, trail.map(([label, href]) => [h('a', { href }, label), icon('right')])),
    h('div', { class: 'title' }, h('h1', {}, title), beside),
  ];
}

export function tabs(current, entries) {
  return h('nav', { class: 'tabs', 'aria-label': 'Views' }, entries.map(([label, href]) => h('a', { href, 'aria-current': label === current && 'page' }, label)));
}

export function stats(...entries) {
  return h('dl', { class: 'stats' }, entries.filter(Boolean).map(([label, value]) => h('div', {}, h('dt', {}, label), h('dd', {}, value))));
}

export function card(title, beside, ...children) {
  return h('section', { class: 'card', 'data-key': title }, title && h('header', {}, h('h2', {}, title), beside), children);
}

const state = (symbol, title, children) => h('div', { class: 'state' }, icon(symbol), h('h2', {}, title), h('div', {}, children));

export const empty = (title, ...children) => state('tray', title, children);

export function failure(error, retry) {
  const [symbol, title] = {
    0: ['danger', 'No connection'],
    400: ['warning', 'That cannot be shown'],
    401: ['lock', 'Sign in'],
    403: ['lock', 'Not allowed'],
    404: ['search', 'Not found'],
  }[error.status] ?? ['danger', 'Not available'];
  const next = error.mayPass ? h('p', {}, 'Trying again…') : h('button', { class: 'button', onclick: retry }, 'Try again');
  return h('section', { class: 'card', role: 'alert' }, state(symbol, title, [h('p', {}, error.message), next]));
}

export const skeleton = () => h('div', { class: 'skeleton card', role: 'status', 'aria-label': 'Loading' }, Array.from({ length: 5 }, () => h('span', {})));

// meter draws a share between 0 and 1, beside a figure that says the same.
export function meter(share, tone = 'neutral') {
  const filled = share > 0 && svg('rect', { class: 'filled', width: `${Math.min(Math.max(share * 100, 3), 100)}%`, height: '100%' });
  return svg('svg', { class: `meter ${tone}`, 'aria-hidden': 'true' }, filled);
}

export function copyButton(textOf, what) {
  async function copy({ currentTarget: button }) {
    await navigator.clipboard.writeText(textOf());
    button.textContent = 'Copied';
    setTimeout(() => (button.textContent = 'Copy'), copiedMs);
  }
  // Browsers offer the clipboard only over HTTPS and on localhost.
  return navigator.clipboard && h('button', { class: 'button small', 'aria-label': `Copy ${what}`, onclick: copy }, 'Copy');
}

// searchBox replaces the entry in the history, so Back does not undo it letter by letter.
export function searchBox(route, label) {
  const value = route.query.search ?? '';
  function oninput({ target }) {
    clearTimeout(target.typing);
    target.typing = setTimeout(() => {
      target.typing = undefined;
      if (target.isConnected) location.replace(route.with({ search: target.value, page: '' }));
    }, typingMs);
  }
  return h('label', { class: 'search' }, icon('search'),
    h('input', { type: 'search', 'aria-label': label, placeholder: label, spellcheck: 'false', value, 'data-state': value, oninput }));
}

export function checkbox(label, checked, attributes) {
  return h('label', { class: 'check' }, h('input', { type: 'checkbox', checked, 'data-state': String(checked), ...attributes }), label);
}

// A column has a label and a cell(row). It may have a sort key, hold a number, and be optional on a narrow screen.
// The first with a sort key is the default order.
export function table(label, route, columns, rows, keyOf) {
  const classOf = (column) => [column.number && 'number', column.optional && 'optional', column.wide && 'wide'].filter(Boolean).join(' ');
  const sorted = route.query.sort ?? columns.find((column) => column.sort)?.sort;
  const head = columns.map((column) => {
    if (!column.sort) return h('th', { scope: 'col', class: classOf(column) }, column.label);
    const order = sorted === column.sort ? 'ascending' : sorted === `-${column.sort}` && 'descending';
    const descend = order ? order === 'ascending' : column.number;
    const href = route.with({ sort: descend ? `-${column.sort}` : column.sort, page: '' });
    return h('th', { scope: 'col', class: classOf(column), 'aria-sort': order }, h('a', { href }, column.label, order && icon(order === 'ascending' ? 'up' : 'down')));
  });
  const body = rows.map((row) => h('tr', { 'data-key': keyOf(row) }, columns.map((column) => h('td', { class: classOf(column) }, column.cell(row)))));
  return h('div', { class: 'scroller' }, h('table', { 'aria-label': label }, h('thead', {}, h('tr', {}, head)), h('tbody', {}, body)));
}

// step stays a link when it leads nowhere, so that it keeps the focus.
export function step(label, href, enabled) {
  return h('a', { class: 'button small', href, 'data-key': label, 'aria-disabled': !enabled && 'true', onclick: enabled ? null : () => false }, label);
}

export function pager(route, { total, page, per_page: perPage }) {
  const last = Math.ceil(total / perPage);
  const to = (label, number) => step(label, route.with({ page: number > 1 ? number : '' }), number >= 1 && number <= last && number !== page);
  return last > 1 && h('nav', { class: 'pager', 'aria-label': 'Pages' },
    h('span', { role: 'status' }, `${count((page - 1) * perPage + 1)}–${count(Math.min(page * perPage, total))} of ${count(total)}`),
    to('First', 1), to('Previous', page - 1), to('Next', page + 1), to('Last', last));
}

export function health({ offline, under_replicated: under }) {
  if (offline) return badge('danger', `${count(offline)} offline`);
  return under ? badge('warning', `${count(under)} under-replicated`) : badge('good', 'Healthy');
}

// atLeast marks a sum that lacks some of its terms.
export const atLeast = (partial, text) => (partial ? h('span', { title: 'Some partitions could not be measured' }, `≥ ${text}`) : text);
