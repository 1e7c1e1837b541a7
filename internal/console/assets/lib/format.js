// Numbers and times as people read them.

const whole = new Intl.NumberFormat('en-US');
const rough = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat('en-US', { notation: 'compact', maximumSignificantDigits: 3 });

// count takes a whole number of any size, or its digits.
export const count = (n) => whole.format(BigInt(n));

export const plural = (n, noun) => `${count(n)} ${noun}${BigInt(n) === 1n ? '' : 's'}`;

export const about = (n) => compact.format(n);

export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];
  let unit = 0;
  for (; n >= 1000 && unit < units.length - 1; unit++) n /= 1024;
  return `${unit ? rough.format(n) : Math.round(n)} ${units[unit]}`;
}

export function duration(ms) {
  const units = [[86_400_000, 'd'], [3_600_000, 'h'], [60_000, 'min'], [1000, 's']];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1, 'ms'];
  return `${rough.format(ms / size)} ${unit}`;
}

const pad = (n, digits = 2) => String(n).padStart(digits, '0');

export function clock(ms) {
  const date = new Date(ms);
  return `${pad(date.getHours())}:${pad(date.getMinutes())}:${pad(date.getSeconds())}`;
}

// time is in the browser's zone. A producer may set any timestamp, or none.
export function time(ms) {
  const date = new Date(Number(ms));
  if (ms < 0) return 'none';
  if (!(date.getFullYear() <= 9999)) return `${ms} ms`;
  return `${date.getFullYear()}-${pad(date.getMonth() + 1)}-${pad(date.getDate())} ${clock(date)}.${pad(date.getMilliseconds(), 3)}`;
}

// ranges writes 0, 1, 2, 5 as 0–2, 5.
export function ranges(indexes) {
  const runs = [];
  for (const index of indexes.toSorted((a, b) => a - b)) {
    if (runs.at(-1)?.[1] >= index - 1) runs.at(-1)[1] = index;
    else runs.push([index, index]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(', ');
}

// visible replaces the characters that would hide, or would reorder the text around them. Tabs and line ends stay.
export function visible(text) {
  const unseen = /[^\P{Cc}\t\n]|[\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/gu;
  return text.replace(unseen, (c) => (c === '\r' ? '\\r' : `\\u${pad(c.charCodeAt(0).toString(16), 4)}`));
}

export const shorten = (text, length) => (text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text);

// name is for one that a client has chosen.
export const name = (text, length = 250) => (text === '' ? '(empty)' : shorten(visible(text), length));
