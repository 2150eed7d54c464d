// Events over time, and choosing a stretch of them by mouse and keyboard.
/* global data, selection, subjects, holes, floods, trees, isNarrowed, isOfUnit, seriesBy, tallyBy, sumOf, thinnedCount,
   commandCells, heatMaps, byId, plain, element, barChart, countText, durationText, timeText, stretchText, narrow */
/* exported timeline */
'use strict';

const timeline = (() => {
  const EVENT_LANES = 5;
  const plot = byId('plot'), overlay = byId('overlay'), tip = byId('tip');
  const percent = bins => `${100 * bins / data.bins}%`;
  const clamp = (number, low, high) => Math.min(Math.max(number, low), high);
  let lanes = [];
  // The bins at which the current choice began, and where it is now.
  let anchor = 0, cursor = 0;

  // A flood's count is spread evenly over its time.
  function thinnedSeries() {
    const counts = new Array(data.bins).fill(0);

    for (const flood of floods.filter(each => isOfUnit(each.unit))) {
      const [from, to] = [flood.since, flood.until].map(time => clamp(time / data.width, 0, data.bins - 1e-6));

      for (let bin = Math.floor(from); bin <= to; bin++)
        counts[bin] += flood.count * (to > from ? (Math.min(to, bin + 1) - Math.max(from, bin)) / (to - from) : 1);
    }
    return counts.map(Math.ceil);
  }

  function drawLanes() {
    const whole = cells => seriesBy(cells, () => 0, [0]).get(0);
    const ids = tallyBy(data.events, item => item, isOfUnit).slice(0, EVENT_LANES).map(row => row.key);

    lanes = [
      { name: 'All events', className: 'total', counts: whole(data.events) },
      { name: 'Failures', className: 'bad', counts: whole(trees.failures.cells) },
      { name: 'Commands', counts: whole(commandCells) },
      { name: 'Thinned out', className: 'thinned', counts: thinnedSeries(), isSpread: true },
      ...[...seriesBy(data.events, item => item, ids)].map(([id, counts]) =>
        ({ name: subjects[id].name, className: 'quiet', counts })),
    ].filter(lane => sumOf(lane.counts));
    byId('lanes').replaceChildren(...lanes.map(lane => {
      lane.sum = element('span');
      return element('div', `lane ${lane.className || ''}`,
        element('span', '', element('span', '', lane.name), lane.sum), barChart(lane.counts));
    }));
  }

  function drawTicks() {
    const seconds = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
    const steps = [...[3, 4, 5, 6, 7, 8].flatMap(power => [1, 2, 5].map(factor => factor * 10 ** power)),
                   ...seconds.map(each => each * 1e9)];
    const whole = data.bins * data.width, room = Math.max(2, overlay.clientWidth / 120), ticks = [];
    const step = steps.find(each => whole / each <= room) || 86400e9 * Math.ceil(whole / room / 86400e9);
    const phase = Number((BigInt(data.origin) + BigInt(data.zoneOffset * 1e9)) % BigInt(step));

    for (let time = (step - phase) % step; time < whole * (1 - 0.6 / room); time += step) {
      ticks.push(element('span', '', timeText(time, step)));
      ticks[ticks.length - 1].style.left = percent(time / data.width);
    }
    byId('ticks').replaceChildren(...ticks);
  }

  function drawHoles() {
    for (const hole of holes) {
      const mark = element('div', hole.isUncounted ? 'hole' : 'hole counted');
      const [from, to] = [hole.since, hole.until].map(time => clamp(time / data.width, 0, data.bins));

      mark.style.left = `min(${percent(from)}, 100% - 3px)`;
      mark.style.width = percent(to - from);
      byId('holes').append(mark);
      byId(hole.isUncounted ? 'hole-key' : 'loss-key').hidden = false;
    }
  }

  function showStretch() {
    byId('before').hidden = byId('after').hidden = !isNarrowed();
    byId('before').style.width = percent(selection.from);
    byId('after').style.width = percent(data.bins - selection.to);
    for (const lane of lanes)
      lane.sum.textContent =
        countText(lane.isSpread ? thinnedCount() : sumOf(lane.counts.slice(selection.from, selection.to)));
  }

  function binAt(event) {
    const box = overlay.getBoundingClientRect();

    return clamp(Math.floor((event.clientX - box.left) / box.width * data.bins), 0, data.bins - 1);
  }

  const isOverBars = event => event.clientX >= overlay.getBoundingClientRect().left - 8;
  const choose = () => narrow({ from: Math.min(anchor, cursor), to: Math.max(anchor, cursor) + 1 });

  function showTip(event) {
    const bin = binAt(event);
    const causes = holes.filter(hole => hole.since < (bin + 1) * data.width && hole.until >= bin * data.width)
      .map(hole => `Gap: ${hole.where}`);
    const figures = heatMaps.map(map => map.linesAt(event, bin)).find(Boolean) || lanes.filter(lane => lane.counts[bin])
      .map(lane => `${lane.name}: ${lane.isSpread ? 'about ' : ''}${countText(lane.counts[bin])}`);

    tip.textContent = [stretchText(bin, bin + 1), ...figures, ...new Set(causes)].map(plain).join('\n');
    tip.hidden = !isOverBars(event);
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  }

  function onKey(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10,
                   Home: -data.bins, End: data.bins }[event.key];

    if (event.key === 'Escape')
      narrow({ from: 0, to: data.bins });
    if (!move || event.altKey || event.ctrlKey || event.metaKey)
      return;
    event.preventDefault();
    if (!isNarrowed()) {
      anchor = cursor = event.key === 'ArrowLeft' || event.key === 'End' ? data.bins - 1 : 0;
    } else if (event.shiftKey) {
      cursor = clamp(cursor + move, 0, data.bins - 1);
    } else {
      const shift = clamp(move, -selection.from, data.bins - selection.to);

      anchor += shift;
      cursor += shift;
    }
    choose();
  }

  function start() {
    byId('timeline').hidden = false;
    byId('bin-key').textContent = `A bar is ${durationText(data.width)}. Each row has its own square-root scale.`;
    drawHoles();
    drawTicks();
    addEventListener('resize', drawTicks);
    plot.onkeydown = onKey;
    plot.onpointerleave = () => { tip.hidden = true; };
    plot.ondblclick = () => narrow({ from: 0, to: data.bins });
    plot.onpointerdown = event => {
      if (event.button || !isOverBars(event))
        return;
      plot.setPointerCapture(event.pointerId);
      anchor = cursor = binAt(event);
      choose();
    };
    plot.onpointermove = event => {
      showTip(event);
      if (!plot.hasPointerCapture(event.pointerId) || cursor === binAt(event))
        return;
      cursor = binAt(event);
      choose();
    };
  }

  function draw() {
    drawLanes();
    heatMaps.forEach(map => map.draw());
  }

  return { start, draw, showStretch };
})();
