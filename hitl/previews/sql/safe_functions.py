"""Lists each database's built-in functions that only compute or look something up.

A query that calls any other function counts as a write. Do not add a function that changes data or
the session, takes a lock, waits, touches a file or the network, or runs SQL that it is given.
"""

import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Types that take a size are listed too, as they look like calls.
_EVERYWHERE = _names("""
    abs acos all asin atan avg cast char character coalesce cos count cume_dist current_timestamp
    decimal dense_rank exp first_value float floor lag last_value lead log lower ltrim max min nchar
    ntile nullif numeric percent_rank power rank replace round row_number rtrim sign sin some sqrt
    sum tan trim upper varchar
""")

# These are immutable or stable in pg_proc, so the server itself lets them change nothing.
POSTGRES_STABLE = _names("""
    abbrev acldefault aclexplode acosd acosh age area array_agg array_append array_cat array_dims
    array_fill array_length array_lower array_ndims array_position array_positions array_prepend
    array_remove array_replace array_to_json array_to_string array_to_tsvector array_upper ascii
    asind asinh atan2 atan2d atand atanh bit_and bit_count bit_length bit_or bit_xor bool bool_and
    bool_or bound_box box bpchar broadcast btrim cardinality cbrt ceil ceiling center char_length
    character_length chr circle col_description concat concat_ws convert convert_from convert_to
    corr cosd cosh cot cotd covar_pop covar_samp current_database current_schema current_schemas
    current_setting current_user date date_bin date_part date_trunc datemultirange daterange decode
    degrees diagonal diameter div encode enum_first enum_last enum_range every extract factorial
    family float4 float8 format format_type gcd generate_series generate_subscripts get_bit get_byte
    get_current_ts_config has_any_column_privilege has_column_privilege has_database_privilege
    has_foreign_data_wrapper_privilege has_function_privilege has_language_privilege
    has_parameter_privilege has_schema_privilege has_sequence_privilege has_server_privilege
    has_table_privilege has_tablespace_privilege has_type_privilege height host hostmask
    inet_client_addr inet_client_port inet_merge inet_same_family inet_server_addr inet_server_port
    initcap int2 int4 int4multirange int4range int8 int8multirange int8range isclosed isempty
    isfinite isopen json_agg json_array_elements json_array_elements_text json_array_length
    json_build_array json_build_object json_each json_each_text json_extract_path
    json_extract_path_text json_object json_object_agg json_object_keys json_populate_record
    json_populate_recordset json_strip_nulls json_to_record json_to_recordset json_to_tsvector
    json_typeof jsonb_agg jsonb_array_elements jsonb_array_elements_text jsonb_array_length
    jsonb_build_array jsonb_build_object jsonb_each jsonb_each_text jsonb_exists jsonb_exists_all
    jsonb_exists_any jsonb_extract_path jsonb_extract_path_text jsonb_insert jsonb_object
    jsonb_object_agg jsonb_object_keys jsonb_path_exists jsonb_path_exists_tz jsonb_path_match
    jsonb_path_match_tz jsonb_path_query jsonb_path_query_array jsonb_path_query_array_tz
    jsonb_path_query_first jsonb_path_query_first_tz jsonb_path_query_tz jsonb_populate_record
    jsonb_populate_recordset jsonb_pretty jsonb_set jsonb_set_lax jsonb_strip_nulls jsonb_to_record
    jsonb_to_recordset jsonb_to_tsvector jsonb_typeof justify_days justify_hours justify_interval
    lcm left length line ln log10 lower_inc lower_inf lpad lseg macaddr8_set7bit make_date
    make_interval make_time make_timestamp make_timestamptz makeaclitem masklen md5 min_scale mod
    mode multirange mxid_age netmask network normalize now npoints nth_value num_nonnulls num_nulls
    nummultirange numnode numrange obj_description octet_length overlay parse_ident path pclose
    percentile_cont percentile_disc pg_backend_pid pg_char_to_encoding pg_client_encoding
    pg_column_compression pg_column_size pg_conf_load_time pg_describe_object pg_encoding_to_char
    pg_filenode_relation pg_function_is_visible pg_get_catalog_foreign_keys pg_get_constraintdef
    pg_get_expr pg_get_function_arguments pg_get_function_identity_arguments pg_get_function_result
    pg_get_function_sqlbody pg_get_functiondef pg_get_indexdef pg_get_keywords
    pg_get_partition_constraintdef pg_get_ruledef pg_get_serial_sequence pg_get_statisticsobjdef
    pg_get_triggerdef pg_get_userbyid pg_get_viewdef pg_has_role pg_identify_object
    pg_identify_object_as_address pg_index_column_has_property pg_index_has_property
    pg_indexam_has_property pg_is_other_temp_schema pg_listening_channels pg_my_temp_schema
    pg_options_to_table pg_partition_root pg_postmaster_start_time pg_relation_filenode
    pg_relation_filepath pg_settings_get_flags pg_size_bytes pg_size_pretty pg_table_is_visible
    pg_tablespace_databases pg_tablespace_location pg_trigger_depth pg_type_is_visible pg_typeof
    pg_wal_lsn_diff phraseto_tsquery pi plainto_tsquery point polygon popen position pow querytree
    quote_ident quote_literal quote_nullable radians radius range_agg range_intersect_agg
    range_merge regexp_count regexp_instr regexp_like regexp_match regexp_matches regexp_replace
    regexp_split_to_array regexp_split_to_table regexp_substr regr_avgx regr_avgy regr_count
    regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy repeat reverse right
    row_security_active row_to_json rpad scale session_user set_bit set_byte set_masklen setweight
    sha224 sha256 sha384 sha512 shobj_description sind sinh slope split_part starts_with
    statement_timestamp stddev stddev_pop stddev_samp string_agg string_to_array string_to_table
    strip strpos substr substring tand tanh text timestamptz timetz timezone to_ascii to_char
    to_date to_hex to_json to_jsonb to_number to_regclass to_regcollation to_regnamespace to_regoper
    to_regoperator to_regproc to_regprocedure to_regrole to_regtype to_timestamp to_tsquery
    to_tsvector transaction_timestamp translate trim_array trim_scale trunc ts_debug ts_delete
    ts_filter ts_headline ts_lexize ts_parse ts_rank ts_rank_cd ts_token_type tsmultirange
    tsquery_phrase tsrange tstzmultirange tstzrange tsvector_to_array unistr unnest upper_inc
    upper_inf var_pop var_samp varbit variance version websearch_to_tsquery width width_bucket
    xml_is_well_formed xml_is_well_formed_content xml_is_well_formed_document xmlagg xmlcomment
    xmlexists xpath xpath_exists
""")

# These are volatile only because each call may give another answer.
POSTGRES_VOLATILE = _names("""
    clock_timestamp gen_random_uuid pg_blocking_pids pg_current_wal_lsn pg_database_size
    pg_indexes_size pg_is_in_recovery pg_last_wal_receive_lsn pg_last_wal_replay_lsn
    pg_last_xact_replay_timestamp pg_partition_ancestors pg_partition_tree pg_relation_size
    pg_table_size pg_tablespace_size pg_total_relation_size random timeofday
""")

# These are syntax, are newer than PostgreSQL 15, or come from PostGIS or a bundled extension.
_POSTGRES_OTHER = _names("""
    any_value array array_reverse array_sample array_shuffle array_sort bit casefold current_time
    date_add date_subtract dec difference erf erfc greatest grouping interval json json_agg_strict
    json_array json_arrayagg json_exists json_objectagg json_query json_scalar json_serialize
    json_table json_value jsonb_agg_strict least levenshtein levenshtein_less_equal localtime
    localtimestamp metaphone pg_input_is_valid random_normal row similarity soundex st_astext
    st_contains st_distance st_dwithin st_intersects st_makepoint st_point st_setsrid st_x st_y time
    timestamp to_bin to_oct unaccent uuid_extract_timestamp uuid_extract_version uuidv4 uuidv7
    word_similarity xmlattributes xmlconcat xmlelement xmlforest xmlnamespaces xmlparse xmlpi
    xmlroot xmlserialize xmltable
""")

_MYSQL = _names("""
    adddate addtime aes_decrypt aes_encrypt any_value ascii atan2 bin bin_to_uuid binary bit_and
    bit_count bit_length bit_or bit_xor ceil ceiling char_length character_length charset
    coercibility collation compress concat concat_ws connection_id conv convert convert_tz cot crc32
    curdate current_date current_role current_time current_user curtime database date date_add
    date_format date_sub datediff datetime day dayname dayofmonth dayofweek dayofyear degrees elt
    export_set extract extractvalue field find_in_set format format_bytes format_pico_time
    found_rows from_base64 from_days from_unixtime get_format greatest group_concat grouping hex
    hour if ifnull inet6_aton inet6_ntoa inet_aton inet_ntoa insert instr interval is_ipv4
    is_ipv4_compat is_ipv4_mapped is_ipv6 is_uuid isnull json_array json_array_append
    json_array_insert json_arrayagg json_contains json_contains_path json_depth json_extract
    json_insert json_keys json_length json_merge_patch json_merge_preserve json_object
    json_objectagg json_overlaps json_pretty json_quote json_remove json_replace json_schema_valid
    json_search json_set json_storage_free json_storage_size json_table json_type json_unquote
    json_valid json_value last_day lcase least left length ln localtime localtimestamp locate log10
    log2 lpad make_set makedate maketime match mbrcontains mbrcoveredby mbrcovers mbrdisjoint
    mbrequals mbrintersects mbroverlaps mbrtouches mbrwithin md5 microsecond mid minute mod month
    monthname now nth_value oct octet_length ord period_add period_diff pi point position pow
    quarter quote radians rand regexp_instr regexp_like regexp_replace regexp_substr repeat reverse
    right row row_count rpad schema sec_to_time second session_user sha1 sha2 soundex space st_area
    st_asbinary st_asgeojson st_astext st_buffer st_buffer_strategy st_centroid st_collect
    st_contains st_convexhull st_crosses st_difference st_dimension st_disjoint st_distance
    st_distance_sphere st_endpoint st_envelope st_equals st_exteriorring st_frechetdistance
    st_geohash st_geomcollfromtext st_geomcollfromwkb st_geometryn st_geometrytype
    st_geomfromgeojson st_geomfromtext st_geomfromwkb st_hausdorffdistance st_interiorringn
    st_intersection st_intersects st_isclosed st_isempty st_issimple st_isvalid st_latfromgeohash
    st_latitude st_length st_linefromtext st_linefromwkb st_lineinterpolatepoint
    st_lineinterpolatepoints st_longfromgeohash st_longitude st_makeenvelope st_mlinefromtext
    st_mlinefromwkb st_mpointfromtext st_mpointfromwkb st_mpolyfromtext st_mpolyfromwkb
    st_numgeometries st_numinteriorrings st_numpoints st_overlaps st_pointatdistance
    st_pointfromgeohash st_pointfromtext st_pointfromwkb st_pointn st_polyfromtext st_polyfromwkb
    st_simplify st_srid st_startpoint st_swapxy st_symdifference st_touches st_transform st_union
    st_validate st_within st_x st_y std stddev stddev_pop stddev_samp str_to_date strcmp subdate
    substr substring substring_index subtime sysdate system_user time time_format time_to_sec
    timediff timestamp timestampadd timestampdiff to_base64 to_days to_seconds truncate ucase
    uncompress uncompressed_length unhex unix_timestamp updatexml user utc_date utc_time
    utc_timestamp uuid uuid_to_bin var_pop var_samp variance version week weekday weekofyear
    weight_string year yearweek
""")

_SQLITE = _names("""
    acosh asinh atan2 atanh bm25 ceil ceiling changes concat concat_ws cosh date datetime degrees
    format generate_series glob group_concat hex highlight if ifnull iif instr json json_array
    json_array_length json_each json_extract json_group_array json_group_object json_insert
    json_object json_patch json_pretty json_quote json_remove json_replace json_set json_tree
    json_type json_valid jsonb jsonb_extract julianday last_insert_rowid length like likelihood
    likely ln log10 log2 matchinfo mod nth_value octet_length offsets pi pow pragma_foreign_key_list
    pragma_index_info pragma_index_list pragma_table_info pragma_table_list pragma_table_xinfo
    printf quote radians random randomblob sinh snippet soundex sqlite_version strftime string_agg
    substr substring tanh time timediff total total_changes trunc typeof unhex unicode unixepoch
    unlikely zeroblob
""")

_TSQL = _names("""
    app_name approx_count_distinct ascii atn2 binary binary_checksum ceiling charindex checksum
    checksum_agg choose col_length col_name columnproperty compress concat concat_ws contains
    containstable convert cot count_big databasepropertyex datalength date_bucket dateadd datediff
    datediff_big datefromparts datename datepart datetime2 datetime2fromparts datetimefromparts
    datetimeoffset datetimeoffsetfromparts datetrunc day db_id db_name dec decompress degrees
    difference eomonth format formatmessage freetext freetexttable generate_series getdate
    getutcdate greatest grouping grouping_id has_perms_by_name hashbytes host_name ident_current iif
    is_member is_rolemember isdate isjson isnull isnumeric json_array json_arrayagg json_modify
    json_object json_objectagg json_path_exists json_query json_value least left len log10 month
    newid nvarchar object_definition object_id object_name object_schema_name objectproperty
    objectpropertyex openjson original_login parse parsename patindex percentile_cont
    percentile_disc pi quotename radians rand replicate reverse right schema_id schema_name
    scope_identity serverproperty smalldatetimefromparts soundex space sql_variant_property square
    stdev stdevp str string_agg string_escape string_split stuff substring suser_name suser_sname
    switchoffset sysdatetime sysdatetimeoffset sysutcdatetime time timefromparts todatetimeoffset
    translate try_cast try_convert try_parse type_id type_name unicode user_name var varbinary varp
    year
""")

_ORACLE = _names("""
    add_months ascii atan2 bitand ceil chr concat corr covar_pop covar_samp decode extract from_tz
    greatest grouping grouping_id initcap instr json_array json_arrayagg json_exists json_object
    json_objectagg json_query json_table json_value last_day least length listagg ln lpad median mod
    months_between next_day nth_value number numtodsinterval numtoyminterval nvarchar2 nvl nvl2
    percentile_cont percentile_disc ratio_to_report regexp_count regexp_instr regexp_like
    regexp_replace regexp_substr rpad soundex stddev stddev_pop stddev_samp substr
    sys_connect_by_path sys_context sys_guid timestamp to_char to_date to_number to_timestamp
    to_timestamp_tz translate trunc var_pop var_samp varchar2 variance width_bucket
""")

SAFE_BY_DIALECT = {
    "postgres": _EVERYWHERE | POSTGRES_STABLE | POSTGRES_VOLATILE | _POSTGRES_OTHER,
    "mysql": _EVERYWHERE | _MYSQL,
    "tsql": _EVERYWHERE | _TSQL,
    "sqlite": _EVERYWHERE | _SQLITE,
    "oracle": _EVERYWHERE | _ORACLE,
}
SAFE_IN_SOME_DIALECT = frozenset().union(*SAFE_BY_DIALECT.values())

# A bracket may follow these keywords. The parser distinguishes them from functions of that name.
KEYWORDS = _names("""
    against and any apply as bernoulli between both by case columns cube distinct div else escape
    except exists filter first for from group having ilike in index intersect is join keep key
    lateral leading like limit materialized minus next not of offset on option or over overlaps
    partition path percent pivot range raw regexp repeatable rlike rollup root rows second select
    sets system tablesample then ties to top trailing union unpivot using values varying when where
    with xor zone
""")

# PostgreSQL reads `(7).f` as `f(7)`, and Oracle advances a sequence at `s.nextval`.
UNSAFE_AFTER_DOT = re.compile(
    r"""(?: pg | binary_upgrade | brin | gin | txid ) _\w+ | dblink\w* | \w+_validator | amvalidate
    | lo_ (?: close | creat | create | get | import | tell | tell64 | unlink )
    | nextval | currval | setseed | ts_stat""",
    re.VERBOSE,
)
