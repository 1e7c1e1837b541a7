// Turns a record's bytes into text, JSON or hex.

import { visible } from './format.js';

// Deeper JSON is shown as text, since its indentation would grow with the square of its length.
const maxDepth = 64;
const maxColouredTokens = 20_000;

// decode takes an excerpt from the broker. The result has no text unless the bytes are UTF-8 and look like text.
export function decode({ data = '', size }) {
  const binary = atob(data);
  const bytes = new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
  const cut = bytes.length < size;
  let text;
  try {
    // As a stream, the decoder holds back a character that the cut has split.
    text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes, { stream: cut });
  } catch {
    return { bytes, size, cut };
  }
  return { bytes, size, cut, text: /[\0-\x08\x0e-\x1a]/.test(text) ? undefined : text };
}

export const asText = ({ bytes }) => visible(new TextDecoder('utf-8', { ignoreBOM: true }).decode(bytes));

export const asHex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join(' ');

export function hexDump(bytes, perLine) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += perLine) {
    const row = bytes.subarray(at, at + perLine);
    const letters = Array.from(row, (byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : '·')).join('');
    lines.push(`${at.toString(16).padStart(5, '0')}  ${asHex(row).padEnd(perLine * 3)} ${letters}`);
  }
  return lines.join('\n');
}

// asJSON indents JSON, and returns it as pairs of kind and text, or undefined if it is none. It keeps each token as it is
// written: going through JSON.parse would round large numbers, and lose repeated keys.
export function asJSON({ text, cut }) {
  try {
    JSON.parse(cut ? '' : text);
  } catch {
    return undefined;
  }
  const tokens = text.match(/"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g);
  const pieces = [];
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(depth)}`;
  for (const [i, token] of tokens.entries()) {
    if ('{['.includes(token)) {
      if (++depth > maxDepth) return undefined;
      pieces.push(['', '}]'.includes(tokens[i + 1]) ? token : token + newLine()]);
    } else if ('}]'.includes(token)) {
      depth--;
      pieces.push(['', '{['.includes(tokens[i - 1]) ? token : newLine() + token]);
    } else if (token === ',' || token === ':') {
      pieces.push(['', token + (token === ',' ? newLine() : ' ')]);
    } else {
      pieces.push([tokens[i + 1] === ':' ? 'key' : token[0] === '"' ? 'string' : 'literal', visible(token)]);
    }
  }
  return pieces.length > maxColouredTokens ? [['', pieces.map(([, piece]) => piece).join('')]] : pieces;
}
