// Stands in for the core panel plugins, which are not published: thin wrappers around the components that they use.
import * as data from '@grafana/data';
import { setPluginImportUtils } from '@grafana/runtime';
import * as ui from '@grafana/ui';
import { useLayoutEffect, useRef } from 'react';

/** What each panel shows, by its key. */
export const shown = new Map();

const text = (value) => data.formattedValueToString(value);
const isEmpty = (frames) => frames.every((frame) => frame.length === 0);
const show = (props, content) => props.data.state !== 'Loading' && shown.set(props.id, content);

function Message({ props, message = props.fieldConfig.defaults.noValue ?? 'No data' }) {
  const { colors, typography } = ui.useTheme2();
  show(props, { message });
  const style = { display: 'grid', placeItems: 'center', height: '100%', textAlign: 'center' };
  return <div style={{ ...style, color: colors.text.secondary, fontSize: typography.size.lg }}>{message}</div>;
}

function TablePanel(props) {
  const { options, width, height } = props;
  const [frame, ...others] = props.data.series;
  if (!frame?.fields.length) return <Message props={props} />;
  const fields = frame.fields.filter((field) => !field.config.custom?.hidden);
  const columns = fields.map((field) => data.getFieldDisplayName(field, frame));
  const rows = Array.from({ length: frame.length }, (_, row) =>
    fields.map((field) => text(field.display(field.values[row]))),
  );
  const linksOf = (valueRowIndex) =>
    fields.flatMap((field) => field.getLinks({ valueRowIndex }).map((link) => link.href));
  const links = [...new Set(rows.flatMap((_, row) => linksOf(row)))];
  const colours = rows.map((_, row) =>
    fields.map((field) => (field.config.custom.cellOptions.type === 'auto' ? null : field.display(field.values[row]).color)),
  );
  show(props, { columns, rows, colours, links, unmergedFrames: others.length || undefined });
  const { showHeader = true, sortBy, cellHeight, footer } = options;
  const settings = { noHeader: !showHeader, initialSortBy: sortBy, cellHeight, footerOptions: footer, enablePagination: footer?.enablePagination };
  return <ui.Table data={frame} {...{ width, height }} {...settings} fieldConfig={props.fieldConfig} resizable />;
}

function TextPanel(props) {
  const html = data.renderTextPanelMarkdown(props.replaceVariables(props.options.content));
  show(props, { text: props.options.content });
  return <div className="markdown-html" style={{ height: '100%', overflow: 'auto' }} dangerouslySetInnerHTML={{ __html: html }} />;
}

/** Stat and bar gauge: one `draw` for each reduced value. */
const reduced = (draw) => (props) => {
  const { options, fieldConfig, replaceVariables, width, height } = props;
  const theme = ui.useTheme2();
  const { reduceOptions = { calcs: ['lastNotNull'] }, graphMode, orientation = 'auto' } = options;
  const sparkline = graphMode === 'area';
  const values = data.getFieldDisplayValues({
    data: props.data.series,
    fieldConfig,
    reduceOptions,
    replaceVariables,
    theme,
    sparkline,
  });
  show(props, {
    values: values.map(({ display }) => ({
      text: options.textMode === 'name' ? display.title : text(display),
      colour: display.color,
    })),
  });
  return (
    <ui.VizRepeater
      {...{ width, height, orientation }}
      source={props.data}
      renderCounter={props.renderCounter}
      autoGrid={draw !== bar}
      getValues={() => values}
      getAlignmentFactors={data.getDisplayValueAlignmentFactors}
      renderValue={({ value, ...box }) => draw(value, { ...options, ...box, theme, value: value.display }, props)}
    />
  );
};
const stat = (value, all, { fieldConfig, timeRange }) => {
  const sparkline = value.sparkline && { ...value.sparkline, timeRange };
  if (sparkline) sparkline.y.state.range ??= data.getFieldConfigWithMinMax(sparkline.y);
  const named = all.textMode === 'auto' && fieldConfig.defaults.displayName;
  return <ui.BigValue {...all} sparkline={sparkline} textMode={named ? 'value_and_name' : all.textMode} />;
};
const bar = (value, all) => (
  <ui.BarGauge {...all} field={value.field} display={value.view?.getFieldDisplayProcessor(value.colIndex)} />
);

/** Frames with a gap at each missing step, and a list of their series. */
function plotted(props) {
  const { from, to } = props.timeRange;
  const frames = props.data.series
    .filter((frame) => frame.length)
    .map((frame) =>
      data.nullToValue(data.applyNullInsertThreshold({ frame, refFieldPseudoMin: +from, refFieldPseudoMax: +to })),
    );
  const series = frames.flatMap((frame) =>
    frame.fields.slice(1).map((field) => {
      const last = field.values.findLast((value) => value != null);
      const look = field.display(last);
      return { name: data.getFieldDisplayName(field, frame, frames), last: text(look), colour: look.color };
    }),
  );
  show(props, { series });
  const { width, height, timeRange, timeZone } = props;
  return {
    frames,
    width,
    height,
    timeRange,
    timeZone,
    structureRev: props.data.structureRev,
    legend: props.options.legend,
  };
}

function TimeSeriesPanel(props) {
  if (isEmpty(props.data.series)) return <Message props={props} />;
  return (
    <ui.TimeSeries {...plotted(props)} options={props.options}>
      {(builder) => <Annotations builder={builder} frames={props.data.annotations} />}
    </ui.TimeSeries>
  );
}

/** A dashed line at the time of each annotation. */
function Annotations({ builder, frames = [] }) {
  const theme = ui.useTheme2();
  const [latest, plot] = [useRef(), useRef()];
  latest.current = frames;
  useLayoutEffect(() => {
    builder.addHook('draw', (u) => {
      const { ctx, bbox } = (plot.current = u);
      ctx.save();
      ctx.setLineDash([5, 5]);
      for (const frame of latest.current) {
        new data.DataFrameView(frame).forEach(({ time, color }) => {
          ctx.strokeStyle = theme.visualization.getColorByName(color);
          ctx.stroke(new Path2D(`M ${u.valToPos(time, 'x', true)} ${bbox.top} v ${bbox.height}`));
        });
      }
      ctx.restore();
    });
  }, [builder]);
  useLayoutEffect(() => plot.current?.redraw(), [frames]);
  return null;
}

/** The axes and the joining of series are Grafana's; the boxes are drawn here. */
function TimelinePanel(props) {
  const theme = ui.useTheme2();
  // Grafana's state timeline ignores "No value" when Prometheus finds nothing.
  if (isEmpty(props.data.series)) return <Message props={props} message="Data does not have a time field" />;
  const plot = plotted(props);
  const prepConfig = (frame, _, getTimeRange) => {
    const lanes = frame.fields.slice(1);
    const builder = new ui.UPlotConfigBuilder(props.timeZone);
    builder.setPrepData(([joined]) => joined.fields.map((field) => field.values));
    builder.addScale({
      scaleKey: 'x',
      isTime: true,
      orientation: 0,
      direction: 1,
      range: () => [+getTimeRange().from, +getTimeRange().to],
    });
    builder.addScale({ scaleKey: 'y', orientation: 1, direction: -1, range: [0, lanes.length] });
    builder.addAxis({ scaleKey: 'x', isTime: true, placement: 'bottom', timeZone: props.timeZone, theme });
    const names = {
      splits: lanes.map((_, lane) => lane + 0.5),
      values: () => lanes.map((field) => data.getFieldDisplayName(field, frame)),
    };
    builder.addAxis({
      scaleKey: 'y',
      placement: 'left',
      grid: { show: false },
      ticks: { show: false },
      gap: 16,
      theme,
      ...names,
    });
    lanes.forEach(() =>
      builder.addSeries({
        scaleKey: 'y',
        pathBuilder: () => null,
        pointsBuilder: () => false,
        showPoints: 'never',
        theme,
      }),
    );
    builder.addHook('draw', (u) =>
      lanes.forEach((field, lane) => drawLane(u, field, lane, lanes.length, props.options, theme)),
    );
    return builder;
  };
  return (
    <ui.GraphNG {...plot} theme={theme} prepConfig={prepConfig} renderLegend={() => null}>
      {(builder) => <Annotations builder={builder} frames={props.data.annotations} />}
    </ui.GraphNG>
  );
}

function drawLane(u, field, lane, count, { rowHeight = 0.9, showValue }, theme) {
  const { ctx, bbox } = u;
  const points = u.data[0].map((time, at) => [time, u.data[lane + 1][at]]).filter(([, value]) => value !== undefined);
  const changes = points.filter(([, value], at) => at === 0 || value !== points[at - 1][1]);
  const x = (change) => (change ? Math.max(bbox.left, u.valToPos(change[0], 'x', true)) : bbox.left + bbox.width);
  const [middle, height] = [u.valToPos(lane + 0.5, 'y', true), (rowHeight * bbox.height) / count];
  Object.assign(ctx, { font: `500 12px ${theme.typography.fontFamily}`, textAlign: 'left', textBaseline: 'middle' });
  changes.forEach((change, at) => {
    if (change[1] === null) return;
    const [look, left] = [field.display(change[1]), x(change)];
    const width = Math.max(1, x(changes[at + 1]) - left);
    ctx.fillStyle = data.colorManipulator.alpha(look.color, field.config.custom.fillOpacity / 100);
    ctx.fillRect(left, middle - height / 2, width, height);
    ctx.fillStyle = theme.colors.getContrastText(look.color, 3);
    if (showValue !== 'never') ctx.fillText(text(look).slice(0, Math.floor(width / 9)), left + 2, middle);
  });
}

const STANDARD = {
  displayName: data.displayNameOverrideProcessor,
  ...Object.fromEntries(['unit', 'noValue'].map((id) => [id, data.stringOverrideProcessor])),
  ...Object.fromEntries(['min', 'max', 'decimals'].map((id) => [id, data.numberOverrideProcessor])),
  ...Object.fromEntries(
    ['links', 'mappings', 'thresholds', 'color', 'fieldMinMax', 'filterable'].map((id) => [
      id,
      data.identityOverrideProcessor,
    ]),
  ),
};
const DEFAULTS = {
  mappings: [],
  thresholds: {
    mode: 'absolute',
    steps: [
      { value: -Infinity, color: 'green' },
      { value: 80, color: 'red' },
    ],
  },
};
const unset = (ids) => Object.fromEntries(ids.split(' ').map((id) => [id, undefined]));

// For each type of panel: its component, its default colouring, and its own field settings with their defaults.
const PANELS = {
  text: [TextPanel],
  stat: [reduced(stat), 'thresholds'],
  bargauge: [reduced(bar), 'thresholds'],
  table: [
    TablePanel,
    'thresholds',
    { align: 'auto', cellOptions: { type: 'auto' }, ...unset('width minWidth filterable hidden inspect') },
  ],
  'state-timeline': [TimelinePanel, 'continuous-GrYlRd', { fillOpacity: 70, lineWidth: 0, spanNulls: -1 }],
  timeseries: [
    TimeSeriesPanel,
    'palette-classic',
    {
      drawStyle: 'line',
      lineInterpolation: 'linear',
      lineWidth: 1,
      fillOpacity: 0,
      showPoints: 'auto',
      pointSize: 5,
      axisPlacement: 'auto',
      ...unset(
        'lineStyle gradientMode spanNulls insertNulls stacking thresholdsStyle transform hideFrom barAlignment fillBelowTo',
      ),
      ...unset('axisLabel axisWidth axisSoftMin axisSoftMax axisCenteredZero scaleDistribution'),
    },
  ],
};

export function registerPanels() {
  const property = (id, process, defaultValue, shouldApply = () => true) => ({
    id,
    path: id,
    name: id,
    process,
    defaultValue,
    shouldApply,
  });
  const numeric = (id) => (['min', 'max', 'decimals'].includes(id) ? (field) => field.type === 'number' : undefined);
  data.standardFieldConfigEditorRegistry.setInit(() =>
    Object.entries(STANDARD).map(([id, process]) => property(id, process, DEFAULTS[id], numeric(id))),
  );
  data.standardTransformersRegistry.setInit(() =>
    [...new Set(Object.values(data.standardTransformers))].map((transformation) => ({
      ...transformation,
      transformation,
    })),
  );
  const plugin = (id) => {
    const [component, mode, custom = {}] = PANELS[id] ?? [
      (props) => <Message props={props} message={`The preview cannot draw ${id}`} />,
    ];
    const useCustomConfig = (builder) =>
      Object.entries(custom).forEach(([id, value]) =>
        builder.addCustomEditor(property(id, data.identityOverrideProcessor, value)),
      );
    const result = new data.PanelPlugin(component).useFieldConfig({
      standardOptions: { color: { defaultValue: { mode } } },
      useCustomConfig,
    }).setDataSupport({ annotations: ['timeseries', 'state-timeline'].includes(id) });
    return Object.assign(id === 'stat' ? result.setNoPadding() : result, { meta: { id, info: {}, skipDataQuery: id === 'text' } });
  };
  setPluginImportUtils({ getPanelPluginFromCache: plugin });
}
