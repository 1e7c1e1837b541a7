// Lists of groups: all, or those that have offsets in one topic.

import { h } from '../lib/dom.js';
import { count, name, plural } from '../lib/format.js';
import { groupAddress, topicAddress } from '../lib/route.js';
import { atLeast, badge, card, dash, empty, heading, meter, muted, pager, problems, searchBox, table } from '../lib/widgets.js';
import { topicPage } from './topic.js';

export const groupState = ({ state }) => badge({ Stable: 'good', Empty: 'neutral', Dead: 'neutral' }[state] ?? 'warning', state.replace(/Rebalance$/, ''), state);

const toolbar = (route) => h('div', { class: 'toolbar' }, searchBox(route, 'Search groups'));

export function groups(route) {
  return {
    title: 'Groups',
    section: 'groups',
    head: (data) => [heading([], 'Groups', data && muted(plural(data.total, 'group'))), toolbar(route)],
    ...listing(route),
  };
}

export const topicGroups = (route) => ({ ...topicPage(route, 'Groups', () => toolbar(route)), ...listing(route, route.parts[1]) });

function listing(route, topic) {
  const { search, sort, page } = route.query;
  const nothing = () => (search
    ? empty('No group matches', h('p', {}, `None has “${name(search, 60)}” in its id.`))
    : empty('No groups', h('p', {}, topic ? 'None that you may describe has committed an offset in this topic.' : 'A group appears when a consumer joins it or commits an offset.')));
  return {
    everyMs: 3000,
    load: (get) => get('groups', { topic, search, sort, page }),
    body: (data) => [problems(data.problems), card('', null, data.total > 0 ? [list(route, data.rows, topic), pager(route, data)] : nothing())],
  };
}

function list(route, rows, topic) {
  const worst = Math.max(...rows.map((group) => Number(group.lag)));
  const described = (show) => (group) => (group.described ? show(group) : dash('This needs DESCRIBE on the group'));
  const topicsOf = ({ topics = [], topic_count: total }) => [
    topics.map((each, i) => [i > 0 && ', ', h('a', { class: 'plain', href: topicAddress(each) }, each)]),
    total > topics.length && muted(` and ${count(total - topics.length)} more`),
  ];
  return table('Groups', route, [
    { label: 'Group', sort: 'id', wide: true, cell: (g) => h('a', { class: 'name', href: groupAddress(g.escaped) }, name(g.id)) },
    { label: 'State', sort: 'state', cell: groupState },
    { label: 'Type', optional: true, cell: (g) => muted(g.type) },
    !topic && { label: 'Topics', wide: true, optional: true, cell: described(topicsOf) },
    { label: 'Members', sort: 'members', number: true, optional: true, cell: described((g) => count(g.members)) },
    { label: topic ? 'Lag here' : 'Lag', sort: 'lag', number: true, cell: described((g) => [atLeast(g.partial, count(g.lag)), meter(Number(g.lag) / worst, 'first')]) },
  ].filter(Boolean), rows, (g) => g.escaped);
}
