// The bar at the top of every page.

import { get } from './api.js';
import { h, patch } from './dom.js';
import { name } from './format.js';
import { icon } from './icons.js';

const sections = [['overview', 'Overview', '#/'], ['topics', 'Topics', '#/topics'], ['groups', 'Groups', '#/groups']];
const root = document.documentElement;

let section, cluster;

// Storage may be forbidden. The theme then lasts as long as the page.
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

function switchTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (root.dataset.theme || system) === 'dark' ? 'light' : 'dark';
  root.dataset.theme = next === system ? '' : next;
  stored((storage) => storage.setItem('theme', root.dataset.theme));
}

root.dataset.theme = stored((storage) => storage.getItem('theme')) ?? '';

export function drawBar(current) {
  section = current;
  draw();
  if (cluster) return;
  get('cluster').then((answer) => {
    cluster = answer;
    draw();
  }, () => {}); // The page says what is wrong, and the next one asks again.
}

function draw() {
  const user = cluster?.principal.replace(/^User:/, '');
  patch(
    document.getElementById('bar'),
    h('span', { class: 'brand' }, h('img', { src: 'console/assets/icon.svg', alt: '', width: 24, height: 24 }), h('span', {}, 'Cordwood')),
    h('nav', { 'aria-label': 'Sections' }, sections.map(([id, label, href]) => h('a', { href, 'aria-current': id === section && 'page' }, label))),
    h('span', { class: 'who' }, cluster && [`Node ${cluster.node}`, user !== 'ANONYMOUS' && ` · ${name(user, 40)}`, ' · read-only']),
    h('button', { class: 'button quiet', 'aria-label': 'Switch between light and dark', title: 'Light or dark', onclick: switchTheme }, icon('theme')),
  );
}
