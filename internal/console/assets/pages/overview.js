import { sentence } from '../lib/api.js';
import { chart } from '../lib/chart.js';
import { h } from '../lib/dom.js';
import { about, bytes, count, duration, name, plural, visible } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { groupAddress, topicAddress } from '../lib/route.js';
import { badge, card, copyButton, dash, heading, health, meter, muted, notice, problems, stats, table } from '../lib/widgets.js';

const findingsEveryMs = 10_000;

const perSecond = (n) => `${bytes(n)}/s`;
const diskShare = (sample) => (sample?.disk_total_bytes ? sample.disk_used_bytes / sample.disk_total_bytes : null);
const percent = (n) => `${about(n)}%`;

export function overview(route, redraw) {
  let pointed, report, askedAt = -Infinity;

  // The doctor may take seconds, which the charts do not wait for.
  async function askDoctor(get) {
    askedAt = Date.now();
    report = await get('findings').catch((error) => ({ ...report, error }));
    redraw();
  }

  function point(ms) {
    pointed = ms;
    redraw();
  }

  return {
    title: 'Overview',
    section: 'overview',
    everyMs: 2000,
    head: (data) => heading([], 'Overview', data && muted(`Cluster ${data.cluster.id} · version ${data.cluster.version}`)),
    async load(get) {
      const cluster = await get('cluster');
      if (Date.now() - askedAt >= findingsEveryMs) askDoctor(get);
      return { cluster, activity: cluster.sees_activity ? await get('activity') : undefined };
    },
    body: ({ cluster, activity }) => [
      summary(cluster, report),
      activity ? [problems(activity.problems), charts(cluster, { samples: activity.samples, pointed, point })] : notice('info', 'The charts need DESCRIBE on the cluster.'),
      findings(report),
      brokers(route, cluster, activity?.latest ?? {}),
    ],
  };
}

const showFindings = () => document.querySelector('[data-key=Doctor]').scrollIntoView();

function summary(cluster, report) {
  const active = cluster.brokers.filter((broker) => broker.state !== 'fenced').length;
  const found = report?.findings?.length;
  const tone = report?.findings?.some((finding) => finding.severity === 'critical') ? 'danger' : 'warning';
  return stats(
    ['Brokers', [active, active < cluster.brokers.length && muted(` of ${cluster.brokers.length}`)]],
    ['Topics', count(cluster.topics)],
    ['Partitions', count(cluster.partitions)],
    ['Replication', health(cluster)],
    ['Doctor', found ? h('button', { class: `badge ${tone}`, onclick: showFindings }, plural(found, 'finding')) : !report || report.error ? dash() : badge('good', 'No findings')],
  );
}

function charts(cluster, shared) {
  const several = cluster.brokers.length > 1;
  const last = shared.samples.at(-1);
  return h('div', { class: 'charts' },
    chart({ ...shared, title: 'Throughput', note: several && 'all brokers', format: perSecond, floor: 1024, base: 1024, series: [
      { label: 'Produced', tone: 'first', filled: true, value: (s) => s.produced_bytes },
      { label: 'Fetched', tone: 'second', dashed: true, value: (s) => s.fetched_bytes },
    ] }),
    chart({ ...shared, title: 'Records', note: several && 'all brokers', format: (n) => `${about(n)}/s`, floor: 10, series: [
      { label: 'Produced', tone: 'first', filled: true, value: (s) => s.produced_records },
    ] }),
    chart({ ...shared, title: 'Produce latency', note: several && 'slowest broker', format: duration, floor: 1, series: [
      { label: 'Median', tone: 'second', filled: true, value: (s) => s.median_ms || null },
      { label: '99th percentile', tone: 'third', value: (s) => s.p99_ms || null },
    ] }),
    chart({ ...shared, title: 'Fullest disk', note: diskShare(last) != null && `${bytes(last.disk_total_bytes - last.disk_used_bytes)} free`, format: percent, floor: 100, series: [
      { label: 'Used', tone: 'fourth', filled: true, value: (s) => diskShare(s) && 100 * diskShare(s) },
    ] }));
}

function findings(report) {
  if (!report) return card('Doctor', null, h('p', { class: 'remark' }, 'Looking…'));
  const { error } = report;
  const [found, checked, skipped] = [report.findings ?? [], report.checked ?? [], report.skipped ?? []];
  return card('Doctor', muted(checked.length > 0 && plural(checked.length, 'check')),
    error && h('p', { class: 'remark' }, icon('warning'), `The doctor has not answered. ${error.message}`),
    !error && found.length === 0 && h('p', { class: 'remark good' }, icon('check'), skipped.length > 0 ? 'Nothing is wrong in what could be checked.' : 'Nothing is stuck.'),
    found.map(finding),
    skipped.map(({ check, reason }) => h('p', { class: 'remark' }, icon('info'), `Not checked: ${check}. ${visible(sentence(reason))}`)));
}

function finding({ kind, severity, subject, summary: text, details = [], fixes = [] }) {
  const tone = severity === 'critical' ? 'danger' : 'warning';
  const href = subject.name && { topic: topicAddress(subject.name), group: groupAddress(encodeURIComponent(subject.name)) }[subject.type];
  const label = [subject.type, subject.name && name(subject.name, 80)].filter(Boolean).join(' ');
  return h('article', { class: `finding ${tone}`, 'data-key': `${kind} ${subject.name}` },
    icon(tone),
    h('div', {},
      h('h3', {}, visible(sentence(text))),
      h('p', { class: 'tags' }, badge(tone, severity), href ? h('a', { href }, label) : muted(label), muted(kind)),
      details.map((detail) => h('p', { class: 'muted' }, visible(sentence(detail)))),
      fixes.map(({ advice, command, loses_data: loses }) => h('div', { class: 'fix' },
        h('p', {}, visible(sentence(advice)), ' ', loses && badge('danger', 'Loses data')),
        command && h('div', { class: 'command' }, h('code', {}, visible(command)), copyButton(() => command, 'the command'))))));
}

function brokers(route, cluster, latest) {
  const sampled = (show) => (broker) => (latest[broker.id] ? show(latest[broker.id]) : dash());
  const disk = (share) => (share == null ? dash() : [percent(100 * share), meter(share, share > 0.9 ? 'danger' : 'neutral')]);
  return card('Brokers', null, table('Brokers', route, [
    { label: 'Id', cell: (b) => h('strong', {}, String(b.id)) },
    { label: 'Address', wide: true, cell: (b) => [h('code', {}, name(b.address || '–')), b.rack && muted(` ${name(b.rack)}`)] },
    { label: 'State', cell: (b) => badge({ active: 'good', fenced: 'danger' }[b.state] ?? 'warning', b.state) },
    { label: 'Leads', number: true, optional: true, cell: (b) => count(b.leads) },
    { label: 'Replicas', number: true, optional: true, cell: (b) => count(b.replicas) },
    { label: 'Produced', number: true, optional: true, cell: sampled((s) => perSecond(s.produced_bytes)) },
    { label: 'Fetched', number: true, optional: true, cell: sampled((s) => perSecond(s.fetched_bytes)) },
    { label: 'Fullest disk', number: true, optional: true, cell: sampled((s) => disk(diskShare(s))) },
  ], cluster.brokers, (b) => b.id));
}
