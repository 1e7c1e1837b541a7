// Takes pictures: "manual FILE" the one for the manual, and "all DIRECTORY [NAME...]" those of every page.

import { everyPage, launch, narrow, open, visit, wide } from './browser.mjs';

const [which, path, ...names] = process.argv.slice(2);
const browser = await launch();

if (which === 'manual') {
  const page = await open(browser, { viewport: { width: 1120, height: 760 }, deviceScaleFactor: 2 });
  await visit(page, everyPage.partition[0]);
  await page.waitForSelector('.who:has-text("Node")');
  const { y, height } = await page.locator('[data-key=Log]').boundingBox();
  await page.screenshot({ path, fullPage: true, clip: { x: 0, y: 0, width: 1120, height: y + height + 14 } });
} else {
  const page = await open(browser);
  for (const [name, [address]] of Object.entries(everyPage).filter(([name]) => names.length === 0 || names.includes(name))) {
    await visit(page, address);
    for (const [look, colorScheme, viewport] of [['light', 'light', wide], ['dark', 'dark', wide], ['narrow', 'light', narrow]]) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize(viewport);
      await page.screenshot({ path: `${path}/${name}-${look}.png`, fullPage: true, clip: { x: 0, y: 0, width: viewport.width, height: 1400 } });
    }
  }
}
await browser.close();
