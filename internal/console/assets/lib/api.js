// Asks the broker. Offsets come as strings, since a Number would round them.

const timeoutMs = 20_000;

// Failure has status 0 if no answer came.
class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
    this.mayPass = status === 0 || status >= 500;
  }
}

export const queryOf = (values) => String(new URLSearchParams(Object.entries(values).filter(([, value]) => value !== '' && value != null)));

// get takes a query that is an object, or a string that is escaped already.
export async function get(name, query = {}, signal) {
  // Not relative to the document, whose address may hold a user's name and password, which fetch refuses.
  const url = new URL(`console/api/${name}?${typeof query === 'string' ? query : queryOf(query)}`, location.origin + location.pathname);
  let response, text;
  try {
    response = await fetch(url, { signal: AbortSignal.any([AbortSignal.timeout(timeoutMs), signal].filter(Boolean)) });
    text = await response.text();
  } catch {
    throw new Failure(0, 'The broker cannot be reached.');
  }
  if (!response.ok) throw new Failure(response.status, sentence(text.trim().slice(0, 500) || response.statusText));
  return JSON.parse(text);
}

// sentence leaves the first word alone if it may be a name, such as orders-3.
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]*[ ,])/, (letter) => letter.toUpperCase()) + (/[.!?]$/.test(text) ? '' : '.');
