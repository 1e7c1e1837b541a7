// Shows the page that the address names, and keeps it up to date.
//
// A page is a function of the route that returns:
//   title, section  for the window and the bar
//   head(data)      what stands above the content; data is undefined until it has loaded
//   load(get)       a promise of the data
//   body(data)      the content
//   everyMs         how often to load again; 0 for never

import { get } from './lib/api.js';
import { h, patch } from './lib/dom.js';
import { currentRoute } from './lib/route.js';
import { drawBar } from './lib/bar.js';
import { empty, failure, notice, skeleton } from './lib/widgets.js';
import { overview } from './pages/overview.js';
import { topics } from './pages/topics.js';
import { partitions, settings } from './pages/topic.js';
import { partition } from './pages/partition.js';
import { records } from './pages/records.js';
import { groups, topicGroups } from './pages/groups.js';
import { group } from './pages/group.js';

const retryMs = 2000;
const main = document.getElementById('main');

const pages = {
  '': overview,
  'topics': topics,
  'topics/*': partitions,
  'topics/*/records': records,
  'topics/*/groups': topicGroups,
  'topics/*/settings': settings,
  'topics/*/partitions/*': partition,
  'groups': groups,
  'groups/*': group,
  'groups/*/members': group,
};

const missing = () => ({
  title: 'No such page',
  head: () => h('h1', {}, 'No such page'),
  load: async () => ({}),
  body: () => empty('The console has no page at this address', h('a', { href: '#/' }, 'Go to the overview')),
});

class View {
  #aborter = new AbortController();
  #timer;

  constructor(route) {
    const shape = route.parts.map((part, i) => (i % 2 ? '*' : part)).join('/');
    this.route = route;
    this.page = (Object.hasOwn(pages, shape) ? pages[shape] : missing)(route, () => this.draw());
  }

  close() {
    this.#aborter.abort();
    clearTimeout(this.#timer);
  }

  async load() {
    clearTimeout(this.#timer);
    const { signal } = this.#aborter;
    if (this.loading || signal.aborted) return;
    this.loading = true;
    try {
      this.data = await this.page.load((name, query) => get(name, query, signal));
      this.error = undefined;
    } catch (error) {
      this.error = error;
    }
    this.loading = false;
    if (signal.aborted) return;
    this.draw();
    // A refusal would only be repeated, and audited each time.
    const waitMs = this.error ? this.error.mayPass && retryMs : this.page.everyMs;
    this.due = false;
    if (waitMs) this.#timer = setTimeout(() => (document.hidden ? (this.due = true) : this.load()), waitMs);
  }

  draw() {
    if (this.#aborter.signal.aborted) return;
    const { page, data, error } = this;
    const stale = data !== undefined && error?.mayPass;
    const shown = error && !stale ? undefined : data;
    const content = shown !== undefined ? page.body(shown) : error ? failure(error, () => this.load()) : skeleton();
    patch(main, h('div', { class: 'head' }, page.head(shown)), h('div', { class: stale ? 'content stale' : 'content' }, content));
    main.setAttribute('aria-busy', data === undefined && !error);
    patch(document.getElementById('alert'), stale && notice('danger', `${error.message} This is what was last known. Trying again…`));
  }
}

let view, width;

function navigate() {
  const before = view;
  before?.close();
  view = new View(currentRoute());
  document.title = `${view.page.title} · Cordwood`;
  drawBar(view.page.section);
  if (before?.route.path === view.route.path) {
    // Only the query has changed, so the content and the focus stay until the new content comes.
    main.setAttribute('aria-busy', true);
  } else {
    const focused = document.activeElement;
    view.draw();
    if (before && !(focused.isConnected && focused.closest('.tabs'))) {
      main.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
  }
  view.load();
}

addEventListener('hashchange', navigate);
// Drawings are laid out for a width, which a scroll bar changes too.
new ResizeObserver(() => {
  if (width !== main.clientWidth && view.data !== undefined) requestAnimationFrame(() => view.draw());
  width = main.clientWidth;
}).observe(main);
document.addEventListener('visibilitychange', () => !document.hidden && view.due && view.load());
document.addEventListener('keydown', (event) => {
  const search = main.querySelector('input[type=search]');
  if (event.key === '/' && search && !event.target.matches('input, select')) {
    event.preventDefault();
    search.focus();
  }
});
document.getElementById('skip').onclick = () => main.focus();
navigate();
