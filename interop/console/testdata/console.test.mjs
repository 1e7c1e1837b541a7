// The data is that of site_test.go and oddities_test.go. Every wait is for a condition.

import assert from 'node:assert/strict';
import { after, before, describe, it } from 'node:test';
import { everyPage, launch, loaded, markup, narrow, open, origin, visit } from './browser.mjs';

let browser;

// check gives a test a page of its own, which must end without complaints but for those that are expected.
function check(name, body, { expected = /$^/, ...options } = {}) {
  it(name, async () => {
    const page = await open(browser, options);
    try {
      await body(page);
    } finally {
      await page.close();
      assert.deepEqual(page.complaints.filter((complaint) => !expected.test(complaint)), []);
    }
  });
}

const shows = (page, text) => page.waitForFunction((text) => document.body.textContent.includes(text), text);
const texts = (page, selector) => page.locator(selector).allTextContents();
const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
const answered = (page, name) => page.waitForResponse((response) => response.url().includes(`/api/${name}?`));

async function tabTo(page, label) {
  for (let presses = 0; (await focused(page)) !== label; presses++) {
    assert.ok(presses < 40, `Tab never reaches ${label}`);
    await page.keyboard.press('Tab');
  }
  assert.equal(await page.evaluate(() => getComputedStyle(document.activeElement).outlineStyle), 'solid', `the focus on ${label} is invisible`);
}

// faults lists what is wrong with the page as it is laid out.
const faults = (page) => page.evaluate(() => {
  const found = [];
  const { scrollWidth, clientWidth } = document.documentElement;
  if (scrollWidth > clientWidth) found.push(`the page is ${scrollWidth} px wide`);
  if (window.parsed || document.querySelector('main :is(img, b, script)')) found.push('markup was parsed');
  if (/undefined|NaN|\[object/.test(document.querySelector('.content').textContent)) found.push('a value is missing');
  const strip = document.querySelector('.strip')?.getBoundingClientRect();
  const labels = [...document.querySelectorAll('.strip .label')].map((label) => [label.textContent, label.getBoundingClientRect()]);
  for (const [i, [text, a]] of labels.entries()) {
    if (a.left < strip.left || a.right > Math.min(strip.right, clientWidth)) found.push(`${text} is cut off`);
    for (const [other, b] of labels.slice(i + 1)) {
      if (a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom) found.push(`${text} collides with ${other}`);
    }
  }
  return found;
});

async function walk(page) {
  for (const [name, [address, text]] of Object.entries(everyPage)) {
    await visit(page, address);
    await shows(page, text);
    assert.deepEqual(await faults(page), [], name);
  }
}

describe('the console', { concurrency: 3 }, () => {
  before(async () => (browser = await launch()));
  after(() => browser.close());

  check('shows every page, and names as text', walk);

  check('shows every page at 380 px, in the dark', async (page) => {
    await walk(page);
    const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    assert.equal(await background(), 'rgb(19, 18, 17)');
    await page.getByLabel('Switch between light and dark').click();
    await page.reload();
    await loaded(page);
    assert.equal(await background(), 'rgb(247, 246, 244)');
  }, { viewport: narrow, colorScheme: 'dark' });

  check('shows records as they are', async (page) => {
    await visit(page, 'topics/odd/records?from=oldest');
    const [keys, values] = [await texts(page, 'td.record-key'), await texts(page, 'td.value')];
    assert.deepEqual(keys.slice(0, 5), [markup, 'null', 'empty', 'null', 'hex 00 00 00 07']);
    assert.deepEqual([...values.slice(0, 3), values[6], ...values.slice(8)], [markup, 'empty', 'null', 'left\\u202eright\\u001b[31m', 'aborted taken back', 'unstable still open']);

    const opened = async (offset) => {
      await page.getByLabel(`Offset ${offset} of partition 0`, { exact: true }).dispatchEvent('click');
      return page.locator(`[data-key="0-${offset}"] .detail`);
    };
    assert.deepEqual(await (await opened(0)).locator('pre, dt, dd').allTextContents(), [markup, markup, markup, markup, 'none', 'null']);
    const json = await opened(3);
    assert.match(await json.locator('pre').textContent(), /^{\n {2}"big": 12345678901234567890123,\n {2}"exact": 1\.10,\n {2}"big": \[],\n/);
    await json.getByRole('button', { name: 'Hex' }).click();
    assert.match(await json.locator('pre').textContent(), /^00000 {2}7b 22 62 69 67 22/);
    assert.equal(await (await opened(7)).locator('pre.text').count(), 1, 'JSON that is too deep is text');
    assert.deepEqual(await faults(page), []);
    await opened(5);
    await shows(page, 'Only the first 1 MiB of 2.86 MiB are shown.');

    await visit(page, 'topics/odd/records?committed=1');
    assert.equal(await page.locator('tr.record').count(), 8);
    await visit(page, 'topics/far/records?from=offset&offset=1152921504606846979');
    assert.deepEqual(await texts(page, 'td.offset'), ['1,152,921,504,606,846,979']);
    await visit(page, 'groups?search=bytes');
    await page.locator('a.name').click();
    await shows(page, 'odd-0');
  });

  check('seeks, filters, pages and goes back', async (page) => {
    const first = (text) => page.waitForFunction((text) => document.querySelector('td.offset')?.textContent === text, text);
    await visit(page, 'topics/orders/records?partition=0');
    await first('44,401');
    await page.getByLabel('Start at').selectOption('offset');
    await page.getByRole('textbox', { name: 'Offset' }).fill('30,000');
    await page.keyboard.press('Enter');
    await first('30,000');
    await page.getByRole('link', { name: 'Newer' }).click();
    await first('30,050');
    const [key, time] = [(await texts(page, 'td.record-key'))[7], (await texts(page, 'tr.record td:nth-child(3)'))[20]];
    await page.getByLabel('Start at').selectOption('time');
    await page.getByLabel('Local time').fill(time.slice(0, 19).replace(' ', 'T').replace(/:00$/, ''));
    await page.getByRole('button', { name: 'Show' }).click();
    await first('30,070');
    await page.goBack();
    await first('30,050');
    assert.equal(await page.getByLabel('Start at').inputValue(), 'offset');
    await page.getByLabel('Filter').fill(key.toUpperCase());
    await page.keyboard.press('Enter');
    await page.waitForURL(/filter=/);
    await shows(page, 'scanned');
    assert.deepEqual(new Set(await texts(page, 'td.record-key')), new Set([key]));
  });

  check('tails, and pauses', async (page) => {
    await page.clock.install();
    await visit(page, 'topics/payments/records?from=live');
    const newest = () => page.locator('tbody').first().getAttribute('data-key');
    const movesOn = async () => page.waitForFunction((key) => document.querySelector('tbody').dataset.key !== key, await newest());
    await movesOn();
    await page.getByRole('button', { name: 'Pause' }).click();
    const pausedAt = await newest();
    let requests = 0;
    page.on('request', (request) => (requests += request.url().includes('/api/records')));
    await page.clock.runFor(5000);
    assert.equal(await newest(), pausedAt);
    assert.ok(requests <= 1, 'only a request that was on its way may follow a pause');
    await page.keyboard.press('Enter');
    await movesOn();
    const keys = await page.locator('tbody').evaluateAll((rows) => rows.map((row) => row.dataset.key));
    assert.equal(new Set(keys).size, keys.length);
  });

  check('works by keyboard', async (page) => {
    await visit(page, '');
    await tabTo(page, 'Skip to content');
    await tabTo(page, 'Topics');
    await page.keyboard.press('Enter');
    await shows(page, 'inventory.changes');
    await page.keyboard.press('/');
    await page.keyboard.type('ORD');
    await page.waitForFunction(() => document.querySelectorAll('a.name').length === 1);
    assert.deepEqual(await texts(page, 'a.name'), ['orders']);
    assert.equal(await focused(page), 'Search topics');
    await tabTo(page, 'Size');
    await page.keyboard.press('Enter');
    await page.waitForSelector('th[aria-sort=descending]');
    assert.equal(await focused(page), 'Size');
    await tabTo(page, 'orders');
    await page.keyboard.press('Enter');
    await shows(page, 'Partition 5');
    await tabTo(page, 'Partition 1');
    await answered(page, 'partitions');
    await tabTo(page, 'Partition 2');
    await page.keyboard.press('Shift+Tab');
    assert.equal(await focused(page), 'Partition 1');
    await page.goBack();
    await page.waitForSelector('th[aria-sort=descending]');
    assert.equal(await page.getByRole('searchbox').inputValue(), 'ORD');
  });

  check('charts, advises, and outlasts a lost connection', async (page) => {
    await visit(page, '');
    await shows(page, 'weekly-report');
    await page.waitForFunction(() => /L/.test(document.querySelector('.plot .line').getAttribute('d')));
    const plot = await page.locator('.plot').first().elementHandle();
    await plot.press('Home');
    assert.equal(await page.locator('.crosshair').count(), 4);
    await page.context().setOffline(true);
    await page.waitForSelector('#alert .notice');
    await shows(page, 'Produce latency');
    await page.context().setOffline(false);
    await page.waitForSelector('#alert .notice', { state: 'detached' });
    assert.ok(await plot.evaluate((element) => element === document.activeElement), 'the focus has moved');
    await visit(page, `topics/${encodeURIComponent(markup)}`);
    await shows(page, 'There is no topic');
    assert.deepEqual(await faults(page), []);
    assert.match((await page.request.get(origin)).headers()['content-security-policy'], /default-src 'none'/);
  }, { expected: /net::ERR_|status of 404/ });
});
