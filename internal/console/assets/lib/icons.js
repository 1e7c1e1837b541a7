import { svg } from './dom.js';

const circle = 'M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5';

const paths = {
  check: `${circle}M5.4 8.2l1.8 1.8l3.4-3.8`,
  info: `${circle}M8 7.4v3.4M8 5.2v.1`,
  danger: `${circle}M8 4.8v3.6M8 10.9v.1`,
  warning: 'M8 2l6.4 11.3H1.6zM8 6.6v2.9M8 11.4v.1',
  theme: 'M13.6 9.6A5.9 5.9 0 0 1 6.4 2.4a5.9 5.9 0 1 0 7.2 7.2',
  search: 'M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9M10.4 10.4l3.3 3.3',
  lock: 'M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2',
  tray: 'M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.7h3l1-1.7H14',
  right: 'M6 3.5L10.5 8L6 12.5',
  up: 'M8 12.5v-9M4.5 7L8 3.5L11.5 7',
  down: 'M8 3.5v9M4.5 9L8 12.5L11.5 9',
  pause: 'M5.5 3.5v9M10.5 3.5v9',
  play: 'M5 3.2v9.6L12.5 8z',
};

export const icon = (name) => svg('svg', { class: 'icon', viewBox: '0 0 16 16', 'aria-hidden': 'true' }, svg('path', { d: paths[name] }));
