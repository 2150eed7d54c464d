// The heading, the totals and the notes; and `narrow`, through which every change of the selection goes.
/* global data, selection, UNIT_OTHERS, subjects, holes, trees, commandCells, isNarrowed, tallyBy, sumOf, groupOf,
   everything, allUnits, groupName, selectedHoles, selectedWaits, floods, thinnedBy, thinnedCount, thinnedTest,
   byItemAndUnit,
   byId, plain, element, offer, countText, counted, durationText, dateText,
   stretchText, zoneText, momentText, unitName, timeline, tables, flames */
'use strict';

const sessions = data.sessions.slice(1);
const allSubjects = tallyBy(data.events, item => item, everything).map(row => subjects[row.key]);
const allGroups = tallyBy(data.latency, groupOf, everything).map(row => row.key);

const showUnit = offer(byId('unit'), [[null, 'all'], ...allUnits.map(unit => [unit, unitName(unit)])
  .sort(([, a], [, b]) => a.localeCompare(b, 'en'))], unit => narrow({ unit }));
const showGroup = offer(byId('group'), [
  [null, 'all calls and spans'],
  ...allGroups.length > 1 ? allGroups.map(group => [group, groupName(group)]) : []], group => narrow({ group }));

function drawThinned() {
  const sums = [...thinnedBy(flood => `${subjects[flood.subject].name} of ${unitName(flood.unit)}`)];
  const [largest] = sums.sort(([, a], [, b]) => b - a)[0];

  byId('thinned').hidden = false;
  byId('thinned').textContent = plain(`Floods were thinned: ${counted(thinnedCount(), 'line')} counted but not kept, ` +
    `${sums.length > 1 ? 'most often' : 'all'} ${largest}. The other figures count the kept lines.`);
}

function drawHeading() {
  const hosts = data.hosts.slice(1).join(', ');
  const title = data.title || [sessions.join(', ') || 'A stream', hosts].filter(Boolean).join(' on ');
  const stretch = `${stretchText(0, data.bins)}${data.hasWallClock ? ' ' + zoneText() : ' by the recording\'s clock'}`;

  document.title = byId('title').textContent = plain(title);
  if (data.bins)
    byId('subtitle').textContent =
      `${data.hasWallClock ? dateText(0) + ', ' : ''}${stretch} (${durationText(data.bins * data.width)})`;
  byId('empty').hidden = data.bins > 0;
  byId('incomplete').hidden = !data.loss && !holes.length;
  if (floods.length)
    drawThinned();
  byId('incomplete').textContent =
    plain(`The stream is incomplete: ${data.loss || 'some of its time is not on record'}.`);
  byId('controls').hidden = byId('about').hidden = !data.bins;
  byId('unit-label').hidden = allUnits.length < 2;
  if (allGroups.length === 1)
    byId('only-group').textContent = plain(groupName(allGroups[0]));
}

function drawTotals() {
  const total = (cells, keyOf = () => 0) => sumOf(tallyBy(cells, keyOf).map(row => row.count));
  const lines = isSpan => total(data.events, item => subjects[item].isSpan === isSpan ? 0 : undefined);
  const has = isSpan => allSubjects.some(subject => subject.isSpan === isSpan);
  const gaps = selectedHoles(), lost = countText(sumOf(gaps.map(hole => hole.lost)));
  const { listed, floor } = selectedWaits(), slowest = listed.length ? listed[0].duration : floor;
  const failures = total(trees.failures.cells);
  const atLeast = (tree, cells) => floods.length && tallyBy(cells, byItemAndUnit).some(thinnedTest(tree)) ? '≥ ' : '';

  byId('totals').replaceChildren(...[
    has(false) && ['Samples', countText(lines(false))],
    has(true) && ['Spans', countText(lines(true))],
    trees.failures.cells.length &&
      ['Failures', atLeast(trees.failures, trees.failures.cells) + countText(failures), failures && 'bad'],
    commandCells.length && ['Commands', atLeast(trees.commands, commandCells) + countText(total(commandCells))],
    data.latency.length && ['Slowest', slowest || listed.length ? durationText(slowest) : '–'],
    floods.length && ['Thinned out', countText(thinnedCount())],
    holes.length && [`Lost samples${selection.unit === null ? '' : ' of all units'}`,
      !gaps.some(hole => hole.isUncounted) ? lost : lost === '0' ? 'unknown' : `≥ ${lost}`],
  ].filter(Boolean).map(([name, text, className]) =>
    element('div', '', element('dt', '', name), element('dd', className, text))));
}

function shellWord(word) {
  if (/^[\w%+,./:=@-]+$/.test(word))
    return word;
  if (plain(word) === word)
    return `'${word.replace(/'/g, '\'\\\'\'')}'`;
  return `$'${plain(word.replace(/['\\]/g, '\\$&'))}'`;
}

// A condition's text has no escapes, so one with both kinds of quote needs a pattern.
function equalTo(text) {
  if (text.includes('"') && text.includes('\''))
    return `~ "${text.replace(/["*?[\\]/g, '?')}"`;
  return text.includes('"') ? `== '${text}'` : `== "${text}"`;
}

function unitCondition(name) {
  if (!name)
    return '!unit? && !cgroup?';
  return name.startsWith('/') ? `!unit? && cgroup ${equalTo(name)}` : `unit ${equalTo(name)}`;
}

function drawQuery() {
  const hasFiles = data.files && !data.files.includes('-');
  const hasName = !hasFiles && sessions.length === 1 && !data.isSaved;
  const words = ['perfstream', 'query', ...hasName ? sessions : ['--file', ...hasFiles ? data.files : ['FILE']]];
  const unsaid = [];

  // A history has more than the page, so its query always names the times. The outer bins may reach beyond the
  // window that was exported, so the first and the last line stand for their edges.
  if (data.hasWallClock && (isNarrowed() || hasName))
    words.push('--since', selection.from > 0 ? momentText(selection.from * data.width) : data.since,
      '--until', selection.to < data.bins ? momentText(selection.to * data.width) : data.until);
  else if (isNarrowed())
    unsaid.push('It cannot select this stretch, because the stream has no wall clock.');
  if (selection.unit === UNIT_OTHERS)
    unsaid.push('It cannot select the other units.');
  else if (selection.unit !== null)
    words.push('--where', unitCondition(data.units[selection.unit]));
  for (const glob of data.globs || [])
    words.push('-e', glob);
  byId('query').textContent = words.map(shellWord).join(' ');
  byId('query-help').textContent = ['This command prints those of the selection. Add --by event to count them.',
    ...hasName ? ['For a saved stream, put --file FILE in place of the name.'] : [], ...unsaid].join(' ');
}

function drawNotes() {
  const gathered = ({ nodes, cells }, noun, what) => {
    const [row] = tallyBy(cells, item => nodes[item].kind === 'others' ? 0 : undefined, everything);

    return row && `To fit the page, the rarest ${what} were gathered in rows or frames called "rarer": ` +
      `${counted(row.count, noun)} in all. Totals include them.`;
  };
  const isPartial = Object.values(trees).some(tree => tree.nodes.some(node => node.isPartial));

  byId('notes').append(...[
    `Lines are added up in bins of ${durationText(data.width)}, by the time at which they ended. ` +
      'A selection is whole bins.',
    data.latency.length && `Of single calls and spans, the page keeps up to the ${data.listed} slowest of each bin ` +
      'and unit. The heat map of durations counts them all, but a recipe may record only the slow or failed ones.',
    data.histograms.cells.length &&
      'The heat map of a metric counts every wait, however short, and is never thinned. ' +
      'It has a column for each interval of the session, and choosing a unit does not narrow it.',
    data.histograms.leftOut &&
      `The heat map of a metric leaves out ${counted(data.histograms.leftOut, 'metric line')}` +
      ', for want of an earlier total to count from, or of room.',
    floods.length && 'Thinned lines are counted for a few seconds at a time. As in query, such a count belongs whole ' +
      'to any stretch that it reaches into.',
    floods.length && 'A count of failures or commands has "≥" where lines of that event and unit were thinned out.',
    data.hasMergedFloods && 'To fit the page, neighbouring counts of thinned lines were joined.',
    trees.failures.cells.length && 'Failures leave out EAGAIN, EINPROGRESS and calls that a signal interrupted.',
    gathered(trees.failures, 'failure', 'failures'),
    gathered(trees.commands, 'command', 'command lines'),
    gathered(trees.running, 'sample', 'stacks of samples'),
    gathered(trees.waiting, 'wait', 'stacks of waits'),
    isPartial && 'A figure with "≥" or "at least" may have further lines among the rarer ones.',
    allUnits.includes(UNIT_OTHERS) && 'Units for which there was no room are gathered as "(other units)".',
    data.subjects.some(key => key && key.length === 1) &&
      'Events for which there was no room are gathered as "(others)".',
    data.hasMergedHoles && 'Neighbouring gaps were joined, so more time is marked than is missing.',
  ].filter(Boolean).map(text => element('li', '', text)));
}

function drawSelection() {
  const length = durationText((selection.to - selection.from) * data.width);

  byId('stretch').textContent = isNarrowed() ? `${stretchText(selection.from, selection.to)} (${length})` : '';
  byId('reset').disabled = !isNarrowed() && selection.unit === null && selection.group === null;
  showUnit(selection.unit);
  showGroup(selection.group);
  timeline.showStretch();
  drawTotals();
  tables.draw();
  flames.draw();
  drawQuery();
}

function narrow(change) {
  Object.assign(selection, change);
  if ('unit' in change || 'group' in change)
    timeline.draw();
  drawSelection();
}

byId('reset').onclick = () => {
  narrow({ from: 0, to: data.bins, unit: null, group: null });
  byId('plot').focus({ preventScroll: true });
};
drawHeading();
if (data.bins) {
  drawNotes();
  timeline.start();
  narrow({ unit: null });
} else {
  tables.draw();
}
