// Prints how long each page takes from a change of address until it is painted, and checks that none is large.

import assert from 'node:assert/strict';
import { launch, open, visit } from './browser.mjs';

const addresses = [
  '', 'topics', 'topics?sort=-bytes', 'topics/wide', 'topics/wide/partitions/4999', 'topics/wide/records',
  'topics/wide/records?filter=nowhere', 'groups', 'groups/reader?sort=-lag',
];

const browser = await launch();
const page = await open(browser);
for (const address of addresses) {
  const times = [];
  for (let round = 0; round < 5; round++) {
    await visit(page, 'nowhere');
    times.push(await page.evaluate((hash) => new Promise((resolve) => {
      const [main, began] = [document.querySelector('main'), performance.now()];
      const observer = new MutationObserver(() => {
        if (main.ariaBusy !== 'false') return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - began)));
      });
      observer.observe(main, { attributes: true });
      location.hash = hash;
    }), `#/${address}`));
  }
  const elements = await page.locator('main *').count();
  console.log(`${`/${address}`.padEnd(40)} median ${times.sort((a, b) => a - b)[2].toFixed(0).padStart(4)} ms, ${elements} elements`);
  assert.ok(elements < 2000);
}
assert.deepEqual(page.complaints, []);
await browser.close();
