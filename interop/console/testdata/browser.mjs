// What the scripts share. CHROMIUM is the browser's path, and CONSOLE the console's address.

import { createRequire } from 'node:module';

// Only require looks at NODE_PATH.
const { chromium } = createRequire(import.meta.url)('playwright-core');

export const origin = process.env.CONSOLE;
export const wide = { width: 1280, height: 800 };
export const narrow = { width: 380, height: 740 };

// The driver adds the flags that keep the browser off the network.
export const launch = () => chromium.launch({
  executablePath: process.env.CHROMIUM,
  chromiumSandbox: process.getuid() !== 0,
  args: ['--disable-gpu', '--disable-quic'],
  timeout: 180_000,
});

// open returns a page that notes its errors, and its requests to anywhere else, in complaints.
export async function open(browser, options = {}) {
  const page = await browser.newPage({ viewport: wide, locale: 'en-US', timezoneId: 'UTC', reducedMotion: 'reduce', ...options });
  page.setDefaultTimeout(90_000);
  page.complaints = [];
  page.on('console', (message) => ['error', 'warning'].includes(message.type()) && page.complaints.push(message.text()));
  page.on('pageerror', (error) => page.complaints.push(error.stack));
  page.on('request', (request) => request.url().startsWith(`${origin}/`) || page.complaints.push(`a request to ${request.url()}`));
  return page;
}

export const loaded = (page) => page.waitForSelector('main[aria-busy=false]');

// visit returns once the page at an address has its data.
export async function visit(page, address) {
  if (!page.url().startsWith(origin)) {
    await page.goto(`${origin}/#/${address}`);
  } else {
    await page.evaluate((hash) => new Promise((resolve) => {
      if (location.hash === hash) return resolve();
      addEventListener('hashchange', () => resolve(), { once: true });
      location.hash = hash;
    }), `#/${address}`);
  }
  await loaded(page);
}

export const markup = '<img src=x onerror="window.parsed=1"><b>bold</b>';

// everyPage has the address of each, with some text that it shows.
export const everyPage = {
  'overview': ['', 'Produce latency'],
  'topics': ['topics', 'inventory.changes'],
  'topic': ['topics/orders', 'Partition 5'],
  'topic-long': [`topics/${'long-name.'.repeat(24)}`, 'Partition 0'],
  'topic-groups': ['topics/orders/groups', 'fraud-check'],
  'settings': ['topics/orders/settings', '12 h'],
  'partition': ['topics/orders/partitions/0', 'held by group analytics'],
  'partition-worn': ['topics/worn/partitions/0', 'Lost to damage'],
  'partition-empty': ['topics/unused/partitions/0', 'Active'],
  'partition-far': ['topics/far/partitions/0', '1,152,921,504,606,846,977'],
  'partition-odd': ['topics/odd/partitions/0', markup],
  'records': ['topics/orders/records', 'ord_'],
  'record': ['topics/orders/records?partition=0&from=record&offset=40000', 'trace-id'],
  'records-odd': ['topics/odd/records?from=oldest', markup],
  'records-live': ['topics/payments/records?from=live', 'Pause'],
  'records-empty': ['topics/unused/records', 'No records'],
  'groups': ['groups', markup],
  'group': ['groups/billing', 'orders-5'],
  'group-members': ['groups/ledger/members', 'Members'],
  'group-odd': [`groups/${encodeURIComponent(markup)}/members`, markup],
  'no-page': ['constructor', 'No such page'],
};
