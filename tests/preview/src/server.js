// Stands in for Grafana's server and for the services that its application registers at start.
import { EventBusSrv, LoadingState, rangeUtil } from '@grafana/data';
import { PrometheusDatasource } from '@grafana/prometheus';
import {
  setAppEvents,
  setBackendSrv,
  setDataSourceSrv,
  setEchoSrv,
  setRunRequest,
  setTemplateSrv,
} from '@grafana/runtime';
import { sceneGraph } from '@grafana/scenes';
import { catchError, from, map, of } from 'rxjs';

const SCRAPE_INTERVAL = '15s'; // the data source's default

async function prometheus(path, parameters) {
  const reply = await fetch(`/prometheus${path}?${new URLSearchParams(parameters)}`);
  const body = await reply.json();
  if (body.status !== 'success') throw new Error(body.error);
  return body;
}

/** One series in the form that the server sends: a frame of times and values. */
function frame({ metric = {}, value, values = [value] }, query, resultType, step) {
  const { __name__: name, ...labels } = metric;
  const plain = Object.entries(labels).map(([key, text]) => `${key}="${text}"`);
  let legend = plain.length ? `${name ?? ''}{${plain.join(', ')}}` : (name ?? query.expr);
  if (query.legendFormat === '__auto') legend = plain.length || name ? '' : legend;
  else if (query.legendFormat)
    legend = query.legendFormat.replace(/\{\{\s*(.+?)\s*\}\}/g, (_, key) => metric[key] ?? '');
  const meta = {
    type: resultType === 'matrix' ? 'timeseries-multi' : 'numeric-multi',
    custom: { resultType },
    executedQueryString: `Expr: ${query.expr}\nStep: ${step / 1000}s`,
  };
  const fields = [
    { name: 'Time', type: 'time', config: { interval: step } },
    { name: name ?? 'Value', type: 'number', labels: metric, config: legend ? { displayNameFromDS: legend } : {} },
  ];
  const columns = [
    values.map(([time]) => time * 1000),
    values.map(([, text]) => Number(text.replace('Inf', 'Infinity'))),
  ];
  return { schema: { refId: query.refId, meta, fields }, data: { values: columns } };
}

async function answer(query, start, end) {
  const least = rangeUtil.intervalToMs(query.interval || SCRAPE_INTERVAL);
  const { intervalMs = rangeUtil.roundInterval((end - start) / 1500) } = query; // an annotation has none
  const step = Math.max(least, intervalMs);
  const seconds = (ms) => Math.round(ms / 1000);
  const builtIn = {
    __interval: `${seconds(step)}s`,
    __interval_ms: step,
    __rate_interval: `${seconds(Math.max(intervalMs + least, 4 * least))}s`,
    __range: `${seconds(end - start)}s`,
    __range_s: seconds(end - start),
  };
  const expr = query.expr.replace(/\$(__\w+)|\$\{(__\w+)\}/g, (all, a, b) => builtIn[a ?? b] ?? all);
  const aligned = (ms) => seconds(ms - (ms % step));
  try {
    const { data } = query.instant
      ? await prometheus('/api/v1/query', { query: expr, time: end / 1000 })
      : await prometheus('/api/v1/query_range', {
          query: expr,
          start: aligned(start),
          end: aligned(end),
          step: step / 1000,
        });
    const series = data.resultType === 'scalar' ? [{ value: data.result }] : data.result;
    const frames = series.map((one) => frame(one, { ...query, expr }, data.resultType, step));
    // An empty result is one frame without fields.
    return { frames: frames.length ? frames : [{ schema: { refId: query.refId, fields: [] }, data: { values: [] } }] };
  } catch (error) {
    return { error: error.message, status: 400 };
  }
}

async function route({ url, data }) {
  if (url.startsWith('/api/ds/query')) {
    const answers = data.queries.map(async (query) => [query.refId, await answer(query, +data.from, +data.to)]);
    return { results: Object.fromEntries(await Promise.all(answers)) };
  }
  const { pathname, searchParams } = new URL(url, location.href);
  return prometheus(pathname.split('/resources')[1], [...searchParams, ...Object.entries(data ?? {})]);
}

export function startServices() {
  setAppEvents(new EventBusSrv());
  setEchoSrv({ addEvent() {} });
  setBackendSrv({ fetch: (request) => from(route(request).then((data) => ({ status: 200, data }))) });
  setTemplateSrv({
    replace: (text, scoped, format) =>
      sceneGraph.interpolate(
        scoped?.__sceneObject?.value.valueOf() ?? window.__grafanaSceneContext,
        text,
        scoped,
        format,
      ),
    containsTemplate: (text) => text?.includes('$'),
    getVariables: () => [],
    getAdhocFilters: () => [],
  });

  const jsonData = { timeInterval: SCRAPE_INTERVAL, httpMethod: 'GET' };
  const settings = {
    id: 1,
    uid: 'prometheus',
    name: 'Prometheus',
    type: 'prometheus',
    access: 'proxy',
    meta: {},
    jsonData,
  };
  const source = new PrometheusDatasource(settings);
  setDataSourceSrv({ get: async () => source, getInstanceSettings: () => settings, getList: () => [settings] });

  setRunRequest((source, request, query = (request) => source.query(request)) => {
    const result = (series, errors) => {
      const state = errors?.length ? LoadingState.Error : LoadingState.Done;
      return { state, series, errors, error: errors?.[0], request, timeRange: request.range };
    };
    return from(query(request)).pipe(
      map(({ data, errors }) => result(data, errors)),
      catchError((error) => of(result([], [{ message: error.message }]))),
    );
  });
}
